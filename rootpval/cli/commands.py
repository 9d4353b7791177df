"""The commands and their options."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from rootpval._util.names import printable
from rootpval.cli.terminal import emit, show
from rootpval.errors import WriteError

app = typer.Typer(
    help="Toy p-values and distributions of test statistics, from ROOT files.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

AnalysisFile = Annotated[Path, typer.Argument(metavar="ANALYSIS.toml", help="The analysis file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
# Paths that may be mistaken for URLs stay strings, since Path would drop a slash.
Output = Annotated[
    str | None, typer.Option("--output", "-o", metavar="RESULT.root", help="Write a ROOT file.")
]

_STOPPING, _SAMPLING, _COMPUTING = "When to stop", "Toys", "Computing"


def _option(panel: str, metavar: str | None, text: str, *, hidden: bool = False) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel, hidden=hidden)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        emit(f"rootpval {metadata.version('rootpval')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _add_toy_command(name: str, summary: str, *, excludes: bool = False) -> None:
    @app.command(name, help=summary)
    def command(
        analysis: AnalysisFile,
        output: Output = None,
        as_json: AsJson = False,
        precision: Annotated[
            float | None, _option(_STOPPING, "FRACTION", "The relative error wanted. Default: 0.05.")
        ] = None,
        toys: Annotated[int | None, _option(_STOPPING, "N", "Draw this many toys instead.")] = None,
        max_evaluations: Annotated[
            int | None, _option(_STOPPING, "N", "Give up the precision after this many evaluations.")
        ] = None,
        seed: Annotated[
            int | None, _option(_SAMPLING, "S", "Default: a fresh one, which is recorded.")
        ] = None,
        method: Annotated[
            Literal["auto", "plain", "importance", "splitting"] | None,
            _option(_SAMPLING, None, "How to reach the tail."),
        ] = None,
        proposal: Annotated[
            Literal["auto", "best_fit"] | None, _option(_SAMPLING, None, "Where importance toys come from.")
        ] = None,
        fitter: Annotated[
            Literal["auto", "minuit"] | None, _option(_SAMPLING, None, "What fits the toys.")
        ] = None,
        observed: Annotated[
            float | None, _option(_SAMPLING, "Y", "Take this value of the statistic, not the data's.")
        ] = None,
        toys_per_draw: Annotated[
            int | None, _option(_SAMPLING, "N", "Toys per draw of the nuisance parameters from their priors.")
        ] = None,
        confidence_level: Annotated[
            float | None, _option(_SAMPLING, "FRACTION", "Of exclusions. Default: 0.95.", hidden=not excludes)
        ] = None,
        jobs: Annotated[
            int | None, _option(_COMPUTING, "N", "Processes on this machine. Default: 1.")
        ] = None,
        scheduler: Annotated[
            str | None, _option(_COMPUTING, "ADDRESS", "Run on the workers of this Dask scheduler.")
        ] = None,
        checkpoint: Annotated[
            Path | None, _option(_COMPUTING, "FOLDER", "Default: beside the output, or in this folder.")
        ] = None,
    ) -> None:
        from rootpval.cli.asking import ask

        options = {
            "precision": precision,
            "toys": toys,
            "max_evaluations": max_evaluations,
            "seed": seed,
            "method": method,
            "proposal": proposal,
            "fitter": fitter,
            "observed": observed,
            "toys_per_draw": toys_per_draw,
            "confidence_level": confidence_level,
        }
        try:
            result = ask(name, analysis, options, output, checkpoint, jobs, scheduler)
        except WriteError as error:
            show(error.result, as_json)
            raise
        show(result, as_json)


_add_toy_command("run", "The p-value and the distribution of the statistic.")
_add_toy_command(
    "limit", "The CLs upper limit on the null's parameter, observed and expected.", excludes=True
)
_add_toy_command("scan", "One test per point of the scan table.", excludes=True)
_add_toy_command("sensitivity", "The thresholds of 3 and 5 sigma, and the significance to expect.")


@app.command()
def merge(
    parts: Annotated[list[str], typer.Argument(metavar="PART.root...", help="Results with different seeds.")],
    output: Output = None,
    as_json: AsJson = False,
) -> None:
    """Combine runs, or scans, of one analysis."""
    from rootpval.io.destination import check_output
    from rootpval.results import kinds

    if output is not None:
        check_output(output, [Path(part).expanduser() for part in parts])
    result = kinds.merge(parts)
    try:
        if output is not None:
            result.write(output)
    finally:
        show(result, as_json)


@app.command()
def check(analysis: AnalysisFile, as_json: AsJson = False) -> None:
    """Validate an analysis, and show its yields, its fit and the asymptotic result."""
    from rootpval.cli.asking import loaded

    with loaded(analysis) as ready:
        checked = ready.check()
    show(checked, as_json)


@app.command()
def inspect(file: Annotated[str, typer.Argument(metavar="FILE.root", help="A path or a URL.")]) -> None:
    """List what a ROOT file offers, and print an analysis file to start from."""
    from rootpval.cli.inspection import inspect_file

    found = inspect_file(file)
    # As comments, the listing lets the whole output be saved as an analysis file.
    emit("".join(f"# {line}\n" for line in found.text().split("\n")) + "\n" + found.starter.rstrip())


@app.command()
def plot(
    result: Annotated[str, typer.Argument(metavar="RESULT.root", help="What a command wrote with -o.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="Default: the folder of the result."),
    ] = None,
    file_format: Annotated[
        Literal["png", "pdf", "svg"], typer.Option("--format", help="Of the files.")
    ] = "png",
) -> None:
    """Draw the figures of a result, as RESULT_NAME.png."""
    from rootpval.cli.figures import save_figures

    for path in save_figures(result, output, file_format):
        emit(printable(str(path)))
