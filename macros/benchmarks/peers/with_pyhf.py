"""Toys per CPU second in pyhf, with the fastest of its installed backends. JAX is much the fastest."""

import importlib.util
import sys

import common
import numpy as np
import pyhf
from pyhf.infer.test_statistics import q0

INTERPOLATION = {"normsys": {"interpcode": "code4"}, "histosys": {"interpcode": "code4p"}}


def toys_of(specification, backend, optimizer):
    pyhf.set_backend(backend, optimizer, precision="64b")
    workspace = pyhf.Workspace(specification)
    model = workspace.model(modifier_settings=INTERPOLATION)
    null = pyhf.infer.mle.fixed_poi_fit(0.0, workspace.data(model), model)
    settings = pyhf.tensorlib.tolist(null), model.config.suggested_bounds(), model.config.suggested_fixed()

    def run(toys):
        return [float(q0(0.0, toy, model, *settings)) for toy in model.make_pdf(null).sample((toys,))]

    return run


def main():
    options = common.parser(__doc__, common.BINNED).parse_args()
    backend = "jax" if importlib.util.find_spec("jax") else "numpy"
    if backend == "numpy":
        print("JAX is not installed, so this is not pyhf at its best.", file=sys.stderr)
    np.random.seed(1)  # noqa: NPY002 - pyhf draws from the global generator.
    optimizers = {
        "scipy": pyhf.optimize.scipy_optimizer(),
        "minuit": pyhf.optimize.minuit_optimizer(strategy=0),
    }
    for case in common.chosen(options, common.BINNED):
        results = {}
        for name, optimizer in optimizers.items():
            try:
                run = toys_of(common.workspace(case, options.folder), backend, optimizer)
                results[f"{backend}, {name}"] = common.measure(run, options.seconds)
            except pyhf.exceptions.FailedMinimization as error:
                print(f"{case}: a fit with {name} failed: {error}", file=sys.stderr)
        if results:
            common.report("pyhf", pyhf.__version__, case, results)


if __name__ == "__main__":
    main()
