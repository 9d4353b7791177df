"""Saving the figures of a stored result."""

import os
from collections.abc import Iterator
from pathlib import Path

from rootpval._util.atomic import replacing
from rootpval.errors import InputError
from rootpval.results.reading import read_result

_SIGNATURE = "Drawn by rootpval"
# Each format names the field differently, and holds it as plain text.
_FIELDS = {"png": "Software", "pdf": "Creator", "svg": "Creator"}


def save_figures(source: str, folder: Path | None, file_format: str) -> Iterator[Path]:
    """Write each figure, and yield its path. Only figures that were drawn here are replaced."""
    try:
        from rootpval.plots import plot_result
    except ModuleNotFoundError as error:
        raise InputError(str(error)) from None

    figures = plot_result(read_result(source))
    if folder is None:
        folder = Path() if "://" in source else Path(source).parent
    folder = folder.expanduser()
    paths = {name: folder / f"{Path(source).stem}_{name}.{file_format}" for name in figures}
    try:
        for path in filter(os.path.exists, paths.values()):
            if not path.is_file() or _SIGNATURE.encode() not in path.read_bytes():
                raise InputError(f"{path} exists, and rootpval did not draw it. Choose a folder with -o.")
        folder.mkdir(parents=True, exist_ok=True)
        for name, path in paths.items():
            with replacing(path) as temporary:
                metadata = {_FIELDS[file_format]: _SIGNATURE}
                figures[name].savefig(temporary, format=file_format, metadata=metadata)
            yield path
    except OSError as error:
        raise InputError(f"Cannot write figures in {str(folder)!r}: {error.strerror or error}.") from None
