"""`[test]`, `[toys]` and the axes of `[scan]`."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from rootpval._util.sizes import MAX_BINS
from rootpval._util.tables import NUMERIC, Count, Edges, Number, Table
from rootpval.errors import InputError

Fraction = Annotated[float, Field(gt=0, lt=1, allow_inf_nan=False), NUMERIC]


def _statistic(statistic: Any) -> Any:
    name = statistic.get("name") if isinstance(statistic, Mapping) else statistic
    if not (isinstance(name, str) or callable(name)):
        raise InputError('should be a name, "file.py:function", a callable, or a table with `name`.')
    return dict(statistic) if isinstance(statistic, Mapping) else statistic


class Test(Table):
    """What is tested, and with which statistic.

    Attributes
    ----------
    statistic
        A name, "file.py:function", a callable, or a dict of `name` and options.
    batch
        Whether a user's function takes a batch of toys, or one toy.
    ensemble
        None chooses by the statistic.
    """

    __test__: ClassVar[bool] = False  # Keeps pytest from collecting this class in users' tests.

    statistic: Annotated[Any, AfterValidator(_statistic)] = "likelihood_ratio"
    batch: bool = True
    null: dict[str, Number] = Field(default_factory=dict)
    alternative: Annotated[dict[str, Number], Field(min_length=1)] | None = None
    observed: Number | None = None
    tail: Literal["right", "left"] = "right"
    ensemble: Literal["frequentist", "prior", "fixed"] | None = None


class Toys(Table):
    """Options of a run. None leaves the choice to the run."""

    precision: Fraction | None = None
    toys: Count | None = None
    seed: Annotated[int, Field(ge=0), NUMERIC] | None = None
    jobs: Count | None = None
    method: Literal["auto", "plain", "importance", "splitting"] | None = None
    proposal: Literal["auto", "best_fit"] | None = None
    fitter: Literal["auto", "minuit"] | None = None
    toys_per_draw: Count | None = None
    y_edges: Edges | None = None
    max_evaluations: Count | None = None
    confidence_level: Fraction | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.refuse_together("precision", "toys")
        if self.y_edges is not None and len(self.y_edges) > MAX_BINS + 1:
            raise InputError(f"`y_edges` makes more than the limit of {MAX_BINS} bins.")
        return self


class Axis(Table):
    """Evenly spaced values of a scanned parameter, both ends included. In Python, `from` is `from_`."""

    from_: Number = Field(alias="from")
    to: Number
    points: Annotated[int, Field(ge=2), NUMERIC]
    log: bool = False

    @model_validator(mode="after")
    def _spaced(self) -> Self:
        if self.from_ == self.to:
            raise InputError("`from` and `to` should differ.")
        if self.log and min(self.from_, self.to) <= 0:
            raise InputError("`log` needs positive `from` and `to`.")
        return self

    @property
    def values(self) -> tuple[float, ...]:
        spaced = np.geomspace if self.log else np.linspace
        return tuple(spaced(self.from_, self.to, self.points).tolist())
