"""The commands and their options."""

from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from rootpval._util.names import printable
from rootpval.cli.terminal import emit, show
from rootpval.errors import WriteError
from rootpval.inference.options import COMPUTING, SAMPLING, Toys

app = typer.Typer(
    help="Toy p-values and distributions of test statistics, from ROOT files.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

AnalysisFile = Annotated[
    Path, typer.Argument(metavar="ANALYSIS.toml", help="The analysis file, or a workspace.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
# Paths that may be mistaken for URLs stay strings, since Path would drop a slash.
Output = Annotated[
    str | None, typer.Option("--output", "-o", metavar="RESULT.root", help="Write a ROOT file.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Let -o replace the result of another job.")]

SetValues = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a parameter's value.")
]
FixValues = Annotated[
    list[str] | None, typer.Option("--fix", metavar="NAME[=VALUE]", help="Hold a parameter constant.")
]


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


def _toy_options(*, excludes: bool) -> list[Parameter]:
    """The keys of `Toys` that the command line has, as parameters of a command."""
    parameters = []
    for name, field in Toys.model_fields.items():
        if field.description is not None:
            place: Any = field.json_schema_extra
            kind: Any = {"FRACTION": float, "N": int, "S": int}.get(place["metavar"], field.annotation)
            default = "" if field.default in (None, "auto") else f" Default: {field.default}."
            hidden = name == "confidence_level" and not excludes
            option = _option(**place, text=field.description + default, hidden=hidden)
            annotation = Annotated[kind | None, option]
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    return parameters


def _add_toy_command(name: str, summary: str, *, excludes: bool = False) -> None:
    def command(
        analysis: AnalysisFile,
        output: Output = None,
        overwrite: Overwrite = False,
        as_json: AsJson = False,
        values: SetValues = None,
        fixed: FixValues = None,
        observed: Annotated[
            float | None, _option(SAMPLING, "Y", "Take this value of the statistic, not the data's.")
        ] = None,
        scheduler: Annotated[
            str | None, _option(COMPUTING, "ADDRESS", "Run on the workers of this Dask scheduler.")
        ] = None,
        checkpoint: Annotated[
            Path | None, _option(COMPUTING, "FOLDER", "Default: beside the output, or in this folder.")
        ] = None,
        **options: Any,
    ) -> None:
        from rootpval.cli.asking import ask, changes_of

        options |= {"observed": observed, "output": output, "overwrite": overwrite, "checkpoint": checkpoint}
        try:
            result = ask(name, analysis, changes_of(values, fixed), scheduler=scheduler, **options)
        except WriteError as error:
            show(error.result, as_json)
            raise
        show(result, as_json)

    first, *own, _ = signature(command).parameters.values()
    options = _toy_options(excludes=excludes)
    keywords = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in own]
    vars(command)["__signature__"] = Signature([first, *options, *keywords])
    command.__annotations__ |= {option.name: option.annotation for option in options}
    app.command(name, help=summary)(command)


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
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Combine results of one analysis and one kind."""
    from rootpval.inference import identity, merge

    inputs = [Path(part).expanduser() for part in parts]
    target = None if output is None else identity.Output(output, inputs, overwrite=overwrite)
    result = merge.merge(parts)
    try:
        if target is not None:
            target.write(result)
    finally:
        show(result, as_json)


@app.command()
def check(
    analysis: AnalysisFile, as_json: AsJson = False, values: SetValues = None, fixed: FixValues = None
) -> None:
    """Validate an analysis, and show its yields, its fit and the asymptotic result."""
    from rootpval.cli.asking import changes_of, loaded

    with loaded(analysis, changes_of(values, fixed)) as ready:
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
