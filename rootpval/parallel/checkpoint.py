"""Tallies on disk, so that a run that was stopped can go on.

A run is a function of its seed. Resuming is therefore a replay, in which the stages found here are
loaded and not run, and a stage that is missing or unreadable costs only time. Runs may share a folder:
the names of their files differ, and each reads and removes only its own.
"""

import dataclasses
import hashlib
import json
import logging
import os
import re
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rootpval._util.atomic import abandoned_target, replacing
from rootpval._util.behaviour import Behaviour, first_unlike
from rootpval._util.records import pack, unpack
from rootpval.errors import InputError

logger = logging.getLogger(__name__)

T = TypeVar("T")

WORK_BETWEEN_WRITES = 2.0  # seconds; shorter runs leave nothing on disk
WORK_WORTH_A_FILE = 0.005  # seconds; a cheaper stage is quicker to run again than to store
_PAUSE_PER_WRITING_TIME = 20
_LONGEST_PAUSE = 60.0  # seconds

_ADVICE = "Move it, or choose another output path."
_FILE = re.compile(r"rootpval-checkpoint(-[0-9a-f]{12})?\.json|stage-[0-9a-f]{24}\.npz")
# File browsers leave these in any folder that they show.
_LITTER = re.compile(r"\.DS_Store|\._.+|\.directory|Thumbs\.db|desktop\.ini")


@dataclasses.dataclass(frozen=True)
class Stage:
    """Names a stored tally: its place in the run, and what was asked for there."""

    key: tuple[int, ...]
    label: str
    blocks: int


@dataclasses.dataclass(frozen=True)
class _Unwritten:
    done: int
    tally: Any
    work: float


class Checkpoint:
    """A folder with one file for each finished or partly finished stage of a run.

    Parameters
    ----------
    folder
        Made when there is enough to lose. It may hold nothing but checkpoints.
    identity, behaviour
        A fingerprint of everything but the seed that decides the result, and what users' code does. A
        stored run is resumed only if it agrees in both.

    Attributes
    ----------
    seed
        That of the latest stored run which agrees, or None.
    """

    def __init__(self, folder: Path, identity: str, behaviour: Behaviour | None = None) -> None:
        self.folder = Path(folder)
        self._manifest: dict[str, Any] = {"identity": identity, "behaviour": behaviour or {}}
        self._stored: dict[int, str] = {}  # The names of the runs that agree, by their seeds.
        self._run = ""
        self._on_disk = False
        self._unwritten: dict[Stage, _Unwritten] = {}
        self._work = 0.0
        self._not_before = 0.0
        self._warned = False
        self._owns_folder = True
        try:
            self._inspect()
        except OSError as error:
            self._warn(error)
        self.seed = next(reversed(self._stored), None)

    def begin(self, seed: int) -> None:
        """State the seed of the run whose stages follow."""
        self._manifest["seed"] = seed
        self._run = self._stored.get(seed) or _digest(self._manifest)
        self._on_disk = seed in self._stored
        self._unwritten.clear()
        if self._on_disk:
            logger.info("Resuming from %s", self.folder)

    def load(self, stage: Stage, kind: type[T]) -> tuple[int, T] | None:
        """The number of blocks done and their sum, if the stage is stored."""
        if not self._on_disk:
            return None
        path = self._path(stage)
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                return int(stored["done"]), unpack(kind, stored["text"].item(), stored["numbers"])
        except FileNotFoundError:
            return None
        except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            logger.warning("Cannot read %s, so its toys are drawn again: %s", path, error)
            return None

    def save(self, stage: Stage, done: int, tally: Any, work: float) -> None:
        """Note the sum of a stage's first `done` blocks, and write it if a write is due.

        `work` is the computing time, in seconds, that the stage has gained since it was last noted.
        """
        earlier = self._unwritten[stage].work if stage in self._unwritten else 0.0
        if done < stage.blocks or earlier + work >= WORK_WORTH_A_FILE:
            self._unwritten[stage] = _Unwritten(done, tally, earlier + work)
            self._work += work
        else:
            self._unwritten.pop(stage, None)
        if self._work >= WORK_BETWEEN_WRITES and time.monotonic() >= self._not_before:
            self.flush()

    def flush(self) -> None:
        """Write what has been noted, unless the whole run has been short. A failure is only logged."""
        if not self._unwritten or not (self._on_disk or self._work >= WORK_BETWEEN_WRITES):
            return
        start = time.monotonic()
        try:
            if not self._manifest_path.exists():
                self._claim()
            self._on_disk = True
            for stage, entry in self._unwritten.items():
                text, numbers = pack(entry.tally)
                with replacing(self._path(stage)) as temporary, temporary.open("wb") as file:
                    np.savez(file, done=entry.done, text=text, numbers=numbers)
        except OSError as error:
            self._warn(error)
        self._unwritten.clear()
        self._work = 0.0
        now = time.monotonic()
        self._not_before = now + min(_PAUSE_PER_WRITING_TIME * (now - start), _LONGEST_PAUSE)

    def clear(self) -> None:
        """Remove this run's files, once its result is safe, and the folder if they were the last."""
        self._unwritten.clear()
        self._work, self._on_disk = 0.0, False
        try:
            if self._run and self.folder.is_dir():
                for path in self.folder.glob(f"*stage-{self._run}*"):
                    path.unlink(missing_ok=True)
                # The manifest goes last: if we are killed, it says whose files remain.
                for path in self.folder.glob(f"*{self._manifest_path.name}*"):
                    path.unlink(missing_ok=True)
                self._remove_folder()
        except OSError as error:
            logger.warning("Cannot remove the checkpoint %s: %s", self.folder, error)

    def _remove_folder(self) -> None:
        left = list(self.folder.iterdir())
        if any(_FILE.fullmatch(path.name) for path in left):
            logger.info("%s holds another, unfinished run. Delete it to give that up.", self.folder)
        elif self._owns_folder and not self.folder.is_symlink():
            if all(_LITTER.fullmatch(path.name) for path in left):
                for path in left:
                    path.unlink(missing_ok=True)
            self.folder.rmdir()

    @property
    def _manifest_path(self) -> Path:
        return self.folder / f"rootpval-checkpoint-{self._run}.json"

    def _path(self, stage: Stage) -> Path:
        return self.folder / f"stage-{self._run}{_digest([stage.key, stage.label, stage.blocks])}.npz"

    def _inspect(self) -> None:
        if not self.folder.exists():
            return
        if not self.folder.is_dir():
            raise InputError(f"{self.folder} is needed as a checkpoint folder, but is a file. {_ADVICE}")
        names = sorted(path.name for path in self.folder.iterdir() if not _LITTER.fullmatch(path.name))
        for name in names:
            if not _FILE.fullmatch(abandoned_target(name) or name):
                found = f"The checkpoint folder {self.folder} holds {name!r}, which rootpval did not write."
                raise InputError(f"{found} {_ADVICE}")
        self._owns_folder = bool(names)
        for path in sorted(self.folder.glob("rootpval-checkpoint-*.json"), key=os.path.getmtime):
            # One that cannot be read is not known to be ours, so it is left alone like another run's.
            with suppress(OSError, KeyError, TypeError, ValueError):
                stored = json.loads(path.read_text(encoding="utf-8"))
                unlike = first_unlike(stored["behaviour"], self._manifest["behaviour"])
                if stored["identity"] == self._manifest["identity"] and unlike is None:
                    self._stored[int(stored["seed"])] = path.stem.rpartition("-")[2]

    def _claim(self) -> None:
        self.folder.mkdir(exist_ok=True)
        with replacing(self._manifest_path) as temporary:
            temporary.write_text(json.dumps(self._manifest), encoding="utf-8")

    def _warn(self, error: OSError) -> None:
        if not self._warned:
            logger.warning("Cannot keep a checkpoint in %s; the run goes on: %s", self.folder, error)
        self._warned = True


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]
