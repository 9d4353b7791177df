"""A place for the checkpoint of a run that has no output to keep it beside."""

import hashlib
import json
import logging
import os
import platform
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)

_LOCK, _TOYS = "lock", "toys"


@contextmanager
def own_checkpoint(command: Any, *, seeded: bool) -> Iterator[Path | None]:
    """A checkpoint in the current folder: one that `command` left behind, or else a new one.

    A run without a seed takes the checkpoint's, so two that shared one would draw the same toys. Each
    therefore holds a lock, which ends with its process. Some network file systems lock only within a
    machine, so runs without a seed never take over from another machine.

    Yields None where no folder can be made or locked.
    """
    identity = json.dumps([command, None if seeded else platform.node()])
    stem = f"rootpval-{hashlib.sha256(identity.encode()).hexdigest()[:10]}"
    with ExitStack() as stack:
        toys = None
        try:
            toys = _claim(stem, stack) / _TOYS
        except (OSError, ModuleNotFoundError) as error:
            logger.warning("No checkpoint can be kept in this folder (%s). Give -o or --checkpoint.", error)
        yield toys


def _claim(stem: str, stack: ExitStack) -> Path:
    for folder in sorted(Path().glob(f"{stem}-*.checkpoint")):
        # A folder without toys may be a moment old, and not yet locked by the run that made it.
        if (folder / _TOYS).is_dir():
            with suppress(OSError):
                return _locked(folder, stack)
    folder = Path(f"{stem}-{secrets.token_hex(4)}.checkpoint")
    folder.mkdir()
    stack.callback(_tidy, folder)  # Also if it cannot be locked.
    return _locked(folder, stack)


def _locked(folder: Path, stack: ExitStack) -> Path:
    import fcntl  # Windows has none.

    lock = stack.enter_context((folder / _LOCK).open("r+b" if (folder / _LOCK).exists() else "xb"))
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if not os.fstat(lock.fileno()).st_nlink:
        raise FileNotFoundError(f"the run in {folder} has just ended")
    stack.callback(_tidy, folder)  # While the lock is still held.
    return folder


def _tidy(folder: Path) -> None:
    if not (folder / _TOYS).exists():
        with suppress(OSError):
            (folder / _LOCK).unlink(missing_ok=True)
            folder.rmdir()
