"""Putting a question to an analysis file, with workers, a checkpoint and a progress bar."""

import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

from rootpval.analysis import Analysis, load
from rootpval.cli.cluster import connected, is_cluster_failure
from rootpval.cli.interruption import Interrupted
from rootpval.cli.progress import announcing_compilation, progress_bar
from rootpval.cli.resuming import own_checkpoint
from rootpval.config.analysis_file import read_description
from rootpval.statistics.registry import BUILT_IN


@contextmanager
def loaded(path: Path) -> Iterator[Analysis]:
    """The analysis in a file. Inside the block, what users' code prints goes to standard error."""
    statistic = read_description(path).test.statistic
    name = statistic["name"] if isinstance(statistic, Mapping) else statistic
    with (
        redirect_stdout(sys.stderr),
        announcing_compilation(),
        _without_numba_extensions() if name in BUILT_IN else nullcontext(),
    ):
        yield load(path)


@contextmanager
def _without_numba_extensions() -> Iterator[None]:
    from rootpval._util.compiled import skip_extensions

    skip_extensions(True)
    try:
        yield
    finally:
        skip_extensions(False)


def ask(
    question: str,
    path: Path,
    options: Mapping[str, Any],
    output: str | None,
    checkpoint: Path | None,
    jobs: int | None,
    scheduler: str | None,
) -> Any:
    """Call the method `question` of an analysis. `options` are the keywords that decide its result."""
    with loaded(path) as analysis, ExitStack() as stack:
        executor = None if scheduler is None else stack.enter_context(connected(scheduler))
        if checkpoint is None and output is not None:
            checkpoint = Path(f"{output}.checkpoint").expanduser()
        elif checkpoint is None:
            seeded = options["seed"] is not None or analysis.description.toys.seed is not None
            command = [question, str(path.resolve()), options]
            checkpoint = stack.enter_context(own_checkpoint(command, seeded=seeded))
        progress = stack.enter_context(progress_bar())
        try:
            return getattr(analysis, question)(
                **options,
                output=output,
                checkpoint=checkpoint,
                jobs=jobs,
                executor=executor,
                progress=progress,
            )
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
