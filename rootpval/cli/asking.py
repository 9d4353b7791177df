"""Putting a question to an analysis file, with workers, a checkpoint and a progress bar."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from numba.core import event

from rootpval._util.compiled import skip_extensions
from rootpval.analysis import Analysis, load
from rootpval.cli.cluster import connected, is_cluster_failure
from rootpval.cli.interruption import Interrupted
from rootpval.cli.progress import CompilationNotice, ProgressDisplay
from rootpval.cli.resuming import own_checkpoint
from rootpval.config.analysis_file import read_description
from rootpval.errors import InputError
from rootpval.readers.overrides import Changes
from rootpval.statistics.registry import BUILT_IN


def changes_of(values: Sequence[str] | None, fixed: Sequence[str] | None) -> Changes:
    """What `--set` and `--fix` ask for, by name or glob."""
    changes: dict[str, dict[str, Any]] = {}
    for flag, texts in (("--set", values), ("--fix", fixed)):
        for text in texts or ():
            name, _, value = text.rpartition("=") if "=" in text or flag == "--set" else (text, "", None)
            change = changes.setdefault(name.strip(), {})
            if flag == "--fix":
                change["fixed"] = True
            try:
                change |= {} if value is None else {"value": float(value)}
            except ValueError:
                name = ""
            if not name:
                raise InputError(f"{flag} is {text!r}, but must be NAME=VALUE, with a number as the value.")
    return changes


@contextmanager
def loaded(path: Path, changes: Changes) -> Iterator[Analysis]:
    """The analysis in a file. Inside the block, what users' code prints goes to standard error."""
    statistic = read_description(path).test.statistic
    name = statistic["name"] if isinstance(statistic, Mapping) else statistic
    skip_extensions(name in BUILT_IN)
    try:
        with redirect_stdout(sys.stderr), event.install_listener("numba:compile", CompilationNotice()):
            yield load(path, changes=changes)
    finally:
        skip_extensions(False)


def ask(question: str, path: Path, changes: Changes, *, scheduler: str | None, **options: Any) -> Any:
    """Call the method `question` of an analysis with these `options`, which are the command line's."""
    output, checkpoint = options["output"], options.pop("checkpoint")
    with loaded(path, changes) as analysis, ExitStack() as stack:
        executor = None if scheduler is None else stack.enter_context(connected(scheduler))
        if checkpoint is None and output is not None:
            checkpoint = Path(f"{output}.checkpoint").expanduser()
        elif checkpoint is None:
            seeded = options["seed"] is not None or analysis.description.toys.seed is not None
            command = [question, str(path.resolve()), changes, {**options, "jobs": None}]
            checkpoint = stack.enter_context(own_checkpoint(command, seeded=seeded))
        progress = stack.enter_context(closing(ProgressDisplay()))
        method = getattr(analysis, question)
        try:
            return method(**options, checkpoint=checkpoint, executor=executor, progress=progress)
        except Interrupted as interruption:
            interruption.add_note(_outlook(checkpoint))
            raise
        except Exception as error:
            if not (isinstance(error, BrokenExecutor) or (executor and is_cluster_failure(error))):
                raise
            cause = str(error).partition("\n")[0] or "the scheduler has gone."
            raise SystemExit(f"Error: The workers were lost: {cause}\n{_outlook(checkpoint)}") from None


def _outlook(checkpoint: Path | None) -> str:
    if checkpoint is not None and checkpoint.exists():
        return f"The same command resumes, from {checkpoint}."
    return "There is no checkpoint yet, so the same command starts afresh."
