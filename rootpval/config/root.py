"""The whole analysis file."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, TypeAdapter, model_validator

from rootpval._util.sizes import MAX_SCAN_POINTS
from rootpval._util.tables import BadKeyError, Number, Table
from rootpval.config.channels import Channel, check_names
from rootpval.config.options import Axis, Test
from rootpval.config.parameters import CONSTRAINT_KEYS, Correlation, Parameter
from rootpval.errors import InputError, suggestion
from rootpval.inference.options import Toys


class Workspace(Table):
    """A HistFactory JSON workspace.

    Attributes
    ----------
    patch
        A JSON Patch file or a patchset.
    patch_name
        Which patch of a patchset that holds several.
    measurement
        Default: the first.
    """

    file: Path
    patch: Path | None = None
    patch_name: str | None = None
    measurement: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.patch_name is not None and self.patch is None:
            raise InputError("`patch_name` needs a patchset in `patch`.")
        return self


def _axis(axis: Any) -> Axis | tuple[float, ...]:
    if isinstance(axis, Axis | Mapping):
        return Axis.model_validate(axis)
    values = TypeAdapter(tuple[Number, ...]).validate_python(axis)
    if not values or len(set(values)) < len(values):
        raise InputError("should hold at least one value, and none twice.")
    return values


class Description(Table):
    """An analysis: a model, from `channels` or from a `workspace`, its `parameters`, and a test."""

    title: str = ""
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    channels: dict[str, Channel] = Field(default_factory=dict)
    correlations: tuple[Correlation, ...] = ()
    workspace: Workspace | None = None
    test: Test = Field(default_factory=Test)
    toys: Toys = Field(default_factory=Toys)
    scan: dict[str, Annotated[Axis | tuple[float, ...], PlainValidator(_axis)]] = Field(default_factory=dict)

    @property
    def axes(self) -> dict[str, tuple[float, ...]]:
        """The values of each scanned parameter. The grid is their product."""
        return {name: axis.values if isinstance(axis, Axis) else axis for name, axis in self.scan.items()}

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if self.workspace is None and not self.channels:
            raise InputError("An analysis needs `channels` or a `workspace`.")
        if self.workspace is None:
            check_names("parameters", self.parameters)
        elif self.channels or self.correlations:
            raise InputError("`workspace` stands in for `channels` and `correlations`.")
        return self

    @model_validator(mode="after")
    def _one_constraint_each(self) -> Self:
        seen = set()
        for index, correlation in enumerate(self.correlations):
            path = ("correlations", index)
            for name in correlation.parameters:
                if name not in self.parameters:
                    raise BadKeyError(path, f"no parameter {name!r}. {suggestion(name, self.parameters)}")
                if name in seen or self.parameters[name].given("fixed", *CONSTRAINT_KEYS):
                    raise BadKeyError(path, f"{name!r} is fixed or already has a constraint.")
                seen.add(name)
        return self

    @model_validator(mode="after")
    def _grid_within_limit(self) -> Self:
        size = math.prod(axis.points if isinstance(axis, Axis) else len(axis) for axis in self.scan.values())
        if size > MAX_SCAN_POINTS:
            raise BadKeyError(("scan",), f"the grid has {size} points, and the limit is {MAX_SCAN_POINTS}.")
        return self
