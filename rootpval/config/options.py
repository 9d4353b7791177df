"""`[test]` and the axes of `[scan]`."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from rootpval._util.tables import NUMERIC, Number, Table
from rootpval.errors import InputError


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
