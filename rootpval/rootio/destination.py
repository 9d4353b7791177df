"""Whether a result may be written to a path."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from rootpval.errors import InputError
from rootpval.rootio.result_reading import reading


def unwritable(path: str | os.PathLike[str], error: OSError) -> InputError:
    return InputError(f"Cannot write {os.fspath(path)!r}: {error.strerror or error}. Nothing was changed.")


def check_output(path: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
    """Refuse a path where a result cannot be written, or would destroy something other than a result.

    `inputs` are the files that the run reads. Those that do not exist, such as URLs, are passed over.
    """
    name = repr(os.fspath(path))
    if "://" in name or "\0" in os.fspath(path):
        raise InputError(f"The output {name} must be a local path.")
    target = Path(os.path.realpath(Path(path).expanduser()))
    try:
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {name}: there is no folder {str(target.parent)!r}.")
        if target.exists():
            _check_replaceable(name, target, inputs)
        # Permission bits do not tell about quotas and network file systems, so make a file.
        with tempfile.TemporaryFile(dir=target.parent, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise unwritable(path, error) from error


def _check_replaceable(name: str, target: Path, inputs: Iterable[str | os.PathLike[str]]) -> None:
    def refusal(cause: str) -> InputError:
        return InputError(f"The output {name} {cause}. Choose another name.")

    if not target.is_file():
        raise refusal("exists and is not a regular file")
    for source in map(Path, inputs):
        if source.exists() and target.samefile(source):
            raise refusal(f"is the input {str(source)!r}")
    if not os.access(target, os.W_OK):
        raise refusal("is write-protected")
    if target.stat().st_size == 0:  # As mktemp leaves it; there is nothing to lose.
        return
    try:
        with reading(target) as stored:
            ours = set(stored.contents.get("objects", ()))
            keys = stored.directory.keys()
    except InputError as error:
        raise refusal("exists, and is not a result that this version of rootpval can read") from error
    folders = {path[:end] for path in ours for end, letter in enumerate(path) if letter == "/"}
    written = {f"{path};1" for path in ours | folders}
    if others := [key for key in keys if key not in written]:
        raise refusal(f"also holds {others[0]!r}, which rootpval did not write")
