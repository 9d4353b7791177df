"""Writing a file so that it is either whole or as it was."""

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Leaves room for the rest of a temporary name within the usual 255 bytes, in any script.
_NAME_LENGTH = 50


@contextmanager
def replacing(path: str | os.PathLike[str], check: Callable[[], None] | None = None) -> Iterator[Path]:
    """Yield an empty temporary file that takes the place of `path` if the block succeeds.

    A symbolic link is followed. An existing file's permissions are kept, and a new file's follow
    the umask. On any failure `path` is as it was, and the temporary file is removed. `check` is called
    at the last moment if a file is in the way, and raises to keep it.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        # Renaming would put a plain file in the place of a device or a pipe.
        raise FileExistsError(f"{path} exists and is not a regular file")
    temporary = target.with_name(f".{target.name[:_NAME_LENGTH]}.{secrets.token_hex(8)}.tmp")
    temporary.touch(exist_ok=False)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # There may be no old file, or no permissions on this file system.
            shutil.copymode(target, temporary)
        if check is not None:
            # Of two writers that find the place free, only one can make a link.
            with suppress(OSError):
                target.hardlink_to(temporary)
                return
            check()
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def abandoned_target(name: str) -> str | None:
    """The start of the name that a temporary file of `replacing` was to get, or None for other files.

    Only a killed process leaves such a file behind.
    """
    match = re.fullmatch(r"\.(.+)\.[0-9a-f]{16}\.tmp", name)
    return match[1] if match else None
