"""Tallies on disk, so that a run that was stopped can go on.

A run is a function of its seed. Resuming is therefore a replay, in which the stages found here are
loaded and not run, and a stage that is missing or unreadable costs only time.
"""

import dataclasses
import hashlib
import json
import logging
import re
import time
import zipfile
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rootpval._util.atomic import abandoned_target, replacing
from rootpval._util.records import pack, unpack
from rootpval.errors import InputError

logger = logging.getLogger(__name__)

T = TypeVar("T")

WORK_BETWEEN_WRITES = 2.0  # seconds; shorter runs leave nothing on disk
WORK_WORTH_A_FILE = 0.005  # seconds; a cheaper stage is quicker to run again than to store
_PAUSE_PER_WRITING_TIME = 20
_LONGEST_PAUSE = 60.0  # seconds

_ADVICE = "Move it, or choose another output path."
_MANIFEST = "rootpval-checkpoint.json"
_STAGE = re.compile(r"stage-[0-9a-f]{24}\.npz")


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
        Made when there is enough to lose. It may hold nothing but a checkpoint.
    identity
        A fingerprint of everything but the seed that decides the result. What another identity or
        seed left in the folder is ignored, and removed at the first write.

    Attributes
    ----------
    seed
        The seed of the stored run if it has this identity, or None.
    """

    def __init__(self, folder: Path, identity: str) -> None:
        self.folder = Path(folder)
        self.identity = identity
        self.seed: int | None = None
        self._run_seed: int | None = None
        self._unwritten: dict[Stage, _Unwritten] = {}
        self._work = 0.0
        self._not_before = 0.0
        self._warned = False
        self._owns_folder = True
        try:
            self._inspect()
        except OSError as error:
            self._warn(error)

    def begin(self, seed: int) -> None:
        """State the seed of the run whose stages follow."""
        self._run_seed = seed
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
            if not self._on_disk or not self.folder.exists():
                self._claim()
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
        """Remove the checkpoint, once the result is safe."""
        self._unwritten.clear()
        self._work = 0.0
        self.seed = None
        try:
            if self.folder.is_dir():
                self._remove_files()
                if self._owns_folder and not self.folder.is_symlink():
                    self.folder.rmdir()
        except OSError as error:
            logger.warning("Cannot remove the checkpoint %s: %s", self.folder, error)

    @property
    def _on_disk(self) -> bool:
        return self.seed is not None and self.seed == self._run_seed

    def _path(self, stage: Stage) -> Path:
        # The name covers the run too, so runs that share a folder by mistake cannot mix their toys.
        name = json.dumps([self.identity, self._run_seed, stage.key, stage.label, stage.blocks])
        return self.folder / f"stage-{hashlib.sha256(name.encode()).hexdigest()[:24]}.npz"

    def _inspect(self) -> None:
        if not self.folder.exists():
            return
        if not self.folder.is_dir():
            raise InputError(f"{self.folder} is needed as a checkpoint folder, but is a file. {_ADVICE}")
        names = sorted(path.name for path in self.folder.iterdir())
        for name in names:
            if not (_is_ours(name) if _MANIFEST in names else abandoned_target(name) == _MANIFEST):
                found = f"The checkpoint folder {self.folder} holds {name!r}, which rootpval did not write."
                raise InputError(f"{found} {_ADVICE}")
        self._owns_folder = bool(names)
        if _MANIFEST in names:
            path = self.folder / _MANIFEST
            try:
                manifest = json.loads(path.read_text(encoding="utf-8"))
                if manifest["identity"] == self.identity:
                    self.seed = int(manifest["seed"])
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(f"{path} is not as rootpval wrote it. {_ADVICE}") from error

    def _claim(self) -> None:
        self.folder.mkdir(exist_ok=True)
        self._remove_files()
        with replacing(self.folder / _MANIFEST) as temporary:
            manifest = {"identity": self.identity, "seed": self._run_seed}
            temporary.write_text(json.dumps(manifest), encoding="utf-8")
        self.seed = self._run_seed

    def _remove_files(self) -> None:
        # The manifest goes last: if we are killed, it shows that what remains is ours.
        for path in sorted(self.folder.iterdir(), key=lambda path: path.name == _MANIFEST):
            if _is_ours(path.name):
                path.unlink(missing_ok=True)

    def _warn(self, error: OSError) -> None:
        if not self._warned:
            logger.warning("Cannot keep a checkpoint in %s; the run goes on: %s", self.folder, error)
        self._warned = True


def _is_ours(name: str) -> bool:
    name = abandoned_target(name) or name
    return name == _MANIFEST or _STAGE.fullmatch(name) is not None
