"""Reads, patches and validates HistFactory JSON, in version 1.0.0 of pyhf's schema."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat

from rootpval.config import Workspace, validated
from rootpval.config.analysis_file import read_text
from rootpval.errors import InputError, suggestion

Item = TypeVar("Item")
Some = Annotated[list[Item], Field(min_length=1)]
Bound = Annotated[float, Field(allow_inf_nan=True)]


class _Node(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class _Named(_Node):
    name: str


class _Factors(_Node):
    hi: float
    lo: float


class _Templates(_Node):
    hi_data: list[float]
    lo_data: list[float]


class NormSys(_Named):
    type: Literal["normsys"]
    data: _Factors


class HistoSys(_Named):
    type: Literal["histosys"]
    data: _Templates


class BinErrors(_Named):
    type: Literal["staterror", "shapesys"]
    data: list[NonNegativeFloat]


class Factor(_Named):
    type: Literal["normfactor", "lumi", "shapefactor"]
    data: None


ModifierEntry = NormSys | HistoSys | BinErrors | Factor


class SampleEntry(_Named):
    data: Some[float]
    modifiers: list[Annotated[ModifierEntry, Field(discriminator="type")]]


class ChannelEntry(_Named):
    samples: Some[SampleEntry]


class Setting(_Named):
    inits: list[float] | None = None
    bounds: list[Annotated[list[Bound], Field(min_length=2, max_length=2)]] | None = None
    fixed: bool | None = None
    auxdata: list[float] | None = None
    sigmas: list[PositiveFloat] | None = None
    factors: list[PositiveFloat] | None = None


class Config(_Node):
    poi: str
    parameters: list[Setting]


class _Measurement(_Named):
    config: Config


class _Observation(_Named):
    data: list[NonNegativeFloat]


class WorkspaceSpec(_Node):
    channels: Some[ChannelEntry]
    measurements: Some[_Measurement]
    observations: Some[_Observation]
    version: Literal["1.0.0"]


class _PatchMetadata(_Named):
    model_config = ConfigDict(extra="ignore")


class _Patch(_Node):
    metadata: _PatchMetadata
    patch: list[dict[str, Any]]


class _PatchSetMetadata(_Node):
    model_config = ConfigDict(extra="ignore")
    digests: Annotated[dict[Literal["md5", "sha256"], str], Field(min_length=1)]


class _PatchSet(_Node):
    metadata: _PatchSetMetadata
    patches: Some[_Patch]
    version: Literal["1.0.0"]


Named = TypeVar("Named", bound=_Named)


def by_name(items: Iterable[Named], kind: str) -> dict[str, Named]:
    """Items by their names, which must differ."""
    found: dict[str, Named] = {}
    for item in items:
        if found.setdefault(item.name, item) is not item:
            raise InputError(f"two {kind} are named {item.name!r}.")
    return found


def _digest(document: object, algorithm: str = "sha256") -> str:
    """A hash of JSON that ignores its layout. Patchsets identify their workspace by it."""
    text = json.dumps(document, sort_keys=True, ensure_ascii=False)
    return hashlib.new(algorithm, text.encode(errors="surrogatepass"), usedforsecurity=False).hexdigest()


def _read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def _operations(patch: Any, name: str | None, document: Any) -> list[Any]:
    if isinstance(patch, list):
        if name is not None:
            raise InputError("`patch_name` is given, but this is a single patch and not a patchset.")
        return patch
    patchset = validated(_PatchSet, patch)
    for algorithm, wanted in patchset.metadata.digests.items():
        if _digest(document, algorithm) != wanted.lower():
            raise InputError(f"this patchset was made for another workspace: the {algorithm} digest differs.")
    names = list(by_name((item.metadata for item in patchset.patches), "patches"))
    if name is None and len(names) > 1:
        raise InputError(f"choose one of {len(names)} patches with `patch_name`. {suggestion('', names)}")
    if name is not None and name not in names:
        raise InputError(f"no patch is named {name!r}. {suggestion(name, names)}")
    return patchset.patches[0 if name is None else names.index(name)].patch


def _on_workspace(operation: Any, document: Any, measurement: str | None) -> Any:
    """pyhf patches a model, whose /parameters are the settings of the chosen measurement."""
    for key in ("path", "from"):
        if key in operation and str(operation[key]).split("/")[1:2] == ["parameters"]:
            names = [entry["name"] for entry in document["measurements"]]
            index = names.index(measurement) if measurement in names else 0
            operation = operation | {key: f"/measurements/{index}/config{operation[key]}"}
    return operation


def _patched(document: Any, operations: list[Any], measurement: str | None) -> Any:
    import jsonpatch
    import jsonpointer

    for number, operation in enumerate(operations, start=1):
        try:
            document = jsonpatch.apply_patch(
                document, [_on_workspace(operation, document, measurement)], in_place=True
            )
        except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError, KeyError) as error:
            # The library's message can quote the whole workspace.
            raise InputError(f"operation {number} does not apply: {str(error)[:120]}") from None
    return document


def read_spec(workspace: Workspace, folder: Path) -> tuple[WorkspaceSpec, dict[str, str]]:
    """The patched workspace, and a fingerprint of each file by its name as given."""
    document = _read_json(folder / workspace.file)
    label = workspace.file.as_posix()
    fingerprints = {label: _digest(document)}
    if workspace.patch is not None:
        patch = _read_json(folder / workspace.patch)
        fingerprints[workspace.patch.as_posix()] = _digest(patch)
        try:
            document = _patched(
                document, _operations(patch, workspace.patch_name, document), workspace.measurement
            )
        except InputError as error:
            raise InputError(f"{workspace.patch}: {error}") from None
        label += " after patching"
    try:
        return validated(WorkspaceSpec, document), fingerprints
    except InputError as error:
        raise InputError(f"{label} is not a HistFactory workspace that can be used. {error}") from None
