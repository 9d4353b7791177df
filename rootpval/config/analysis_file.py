"""Reads an analysis file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rootpval._util.tables import Table
from rootpval.config import Description, validated
from rootpval.errors import InputError

_WORKSPACE_SUFFIXES = (".json",)
_SOURCE_KEYS = {"data", "template", "fit_to", "up", "down"}
_SOURCE_FORMS = {"histogram", "tree", "counts", "values"}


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


def _laid_over(under: Any, over: Any, name: str = "") -> Any:
    """Tables are merged key by key, and None takes a key away. Anything else replaces what was there."""
    if not (isinstance(under, Mapping) and isinstance(over, Mapping | Table)):
        return over
    if isinstance(over, Table):
        aliases = {key: field.alias for key, field in type(over).model_fields.items()}
        over = {aliases.get(key) or key: value for key, value in over if key in over.model_fields_set}
    if name in _SOURCE_KEYS and _SOURCE_FORMS & (over.keys() - under.keys()):
        return over
    merged = {**under, **{key: _laid_over(under.get(key), value, key) for key, value in over.items()}}
    return {key: value for key, value in merged.items() if value is not None}


def _tables(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in _WORKSPACE_SUFFIXES:
        return {"workspace": {"file": path.name}}
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def read_description(path: str | Path, /, **tables: Any) -> Description:
    """The analysis in a TOML file or a workspace, with `tables` laid over it. No input is opened yet."""
    stated = _laid_over(_tables(Path(path)), tables)
    try:
        return validated(Description, stated)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
