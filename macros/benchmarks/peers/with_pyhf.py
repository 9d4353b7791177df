"""Toys per CPU second in pyhf, with the fastest of its installed backends. JAX is much the fastest."""

import importlib.util
import sys

import common
import numpy as np
import pyhf
from pyhf.infer.test_statistics import q0

INTERPOLATION = {"normsys": {"interpcode": "code4"}, "histosys": {"interpcode": "code4p"}}


def measure(specification, backend, optimizer, seconds):
    pyhf.set_backend(backend, optimizer, precision="64b")
    workspace = pyhf.Workspace(specification)
    model = workspace.model(modifier_settings=INTERPOLATION)
    null = pyhf.infer.mle.fixed_poi_fit(0.0, workspace.data(model), model)
    settings = pyhf.tensorlib.tolist(null), model.config.suggested_bounds(), model.config.suggested_fixed()

    def run(toys):
        return [float(q0(0.0, toy, model, *settings)) for toy in model.make_pdf(null).sample((toys,))]

    observed = float(q0(0.0, workspace.data(model), model, *settings))
    return common.measure(run, seconds) | {"observed": observed}


def main():
    case, seconds, folder = common.arguments()
    backend = "jax" if importlib.util.find_spec("jax") else "numpy"
    np.random.seed(1)  # noqa: NPY002 - pyhf draws from the global generator.
    optimizers = {
        "scipy": pyhf.optimize.scipy_optimizer(),
        "minuit": pyhf.optimize.minuit_optimizer(strategy=0),
    }
    results = {}
    for name, optimizer in optimizers.items():
        try:
            results[f"{backend}, {name}"] = measure(
                common.workspace(case, folder), backend, optimizer, seconds
            )
        except pyhf.exceptions.FailedMinimization as error:
            print(f"A fit with {name} failed: {error}", file=sys.stderr)
    common.report(pyhf.__version__, **common.fastest(results))


if __name__ == "__main__":
    main()
