"""Putting a question to an analysis file, with workers, a checkpoint and a progress bar."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from rootpval.analysis import Analysis, load
from rootpval.cli.cluster import connected
from rootpval.cli.interruption import Interrupted
from rootpval.cli.progress import announcing_compilation, progress_bar
from rootpval.cli.resuming import own_checkpoint


@contextmanager
def loaded(path: Path) -> Iterator[Analysis]:
    """The analysis in a file. Inside the block, what users' code prints goes to standard error."""
    with redirect_stdout(sys.stderr), announcing_compilation():
        yield load(path)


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
            if checkpoint is not None and checkpoint.exists():
                interruption.add_note(f"The same command resumes, from {checkpoint}.")
            raise
