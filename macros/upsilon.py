"""Two Upsilon peaks or three? The global p-value of a third peak, at any mass above the second.

Prints the result, and writes it and its figures to the output folder. Masses are in GeV.
"""

import argparse
import math
import sys
from pathlib import Path

import rootpval
from rootpval import Analysis, Channel, Parameter, Sample, Test
from rootpval.plots import plot_result

WINDOW, BINS = (8.5, 11.5), 100
FIRST_MASS, SECOND_MASS = 9.4604, 10.0234
THIRD_MASSES = (10.2, 11.2)


def peak(events: str, mass: str) -> Sample:
    return Sample(expected=events, shape="gaussian", mean=mass, sigma=f"resolution * {mass}")


def analysis(path: Path, tree: str, branch: str, cut: str | None = None) -> Analysis:
    """The two known peaks share a mass scale, and all three a relative resolution."""
    data = {"file": str(path), "tree": tree, "variable": branch} | ({"cut": cut} if cut else {})
    starts = {"n_continuum": 1000, "n_first": 100, "n_second": 30, "n_third": 0}
    return Analysis(
        title="Two Upsilon peaks or three",
        parameters={name: Parameter(value=start, range=(0, math.inf)) for name, start in starts.items()}
        | {
            "slope": Parameter(value=0.1, range=(-3, 3)),
            "scale": Parameter(value=1, range=(0.99, 1.01)),
            "resolution": Parameter(value=0.01, range=(0.003, 0.02)),
            "mass": Parameter(value=10.5, range=THIRD_MASSES),
        },
        channels={
            "dimuon": Channel(
                range=WINDOW,
                bins=BINS,
                data=data,
                samples={
                    "continuum": Sample(expected="n_continuum", shape="exponential", slope="slope"),
                    "first": peak("n_first", f"scale * {FIRST_MASS}"),
                    "second": peak("n_second", f"scale * {SECOND_MASS}"),
                    "third": peak("n_third", "mass"),
                },
            )
        },
        test=Test(null={"n_third": 0}),
    )


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="a ROOT file")
    parser.add_argument("tree")
    parser.add_argument("branch", help="the dimuon mass, or an expression such as 'mass / 1000'")
    parser.add_argument("--cut", help="such as 'Q1 * Q2 < 0'")
    parser.add_argument("--precision", type=float, help="the relative error wanted on p")
    parser.add_argument("--seed", type=int)
    parser.add_argument("-o", "--output", type=Path, default=Path("upsilon"), help="a folder")
    options = parser.parse_args(arguments)
    try:
        upsilons = analysis(options.path, options.tree, options.branch, options.cut)
        options.output.mkdir(parents=True, exist_ok=True)
        result = upsilons.run(
            precision=options.precision, seed=options.seed, output=options.output / "result.root"
        )
    except (rootpval.InputError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    print(result)
    figures = plot_result(result)
    figures["spectrum_dimuon"].axes[-1].set_xlabel("Dimuon mass [GeV]")
    for name, figure in figures.items():
        figure.savefig(options.output / f"{name}.png", dpi=70)
    return 0


if __name__ == "__main__":
    sys.exit(main())
