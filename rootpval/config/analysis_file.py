"""Reads an analysis file."""

import tomllib
from pathlib import Path

from rootpval.config import Description, validated
from rootpval.errors import InputError


def read_text(path: Path) -> str:
    """A UTF-8 file, with or without the byte order mark and line ends that Windows gives it."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise InputError(f"Cannot read {str(path)!r}: {error}.") from None


def read_description(path: str | Path) -> Description:
    """The analysis in a TOML file. The files that it names are not opened yet."""
    text = read_text(Path(path))
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    try:
        return validated(Description, table)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
