"""The built-in statistics by name."""

import importlib
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from rootpval._util.arrays import Floats
from rootpval.errors import InputError, suggestion
from rootpval.fit.fitters import fit_fast
from rootpval.model.cells import Cells
from rootpval.statistics.base import OfSpectra, Statistic
from rootpval.statistics.context import Context
from rootpval.statistics.likelihood_ratio import LikelihoodRatio, Saturated
from rootpval.statistics.linear import Count, FixedLikelihoodRatio
from rootpval.statistics.user import UserStatistic

# These need only the spectra, and are imported when they are asked for.
_OF_SPECTRA = {
    "power_spectrum": ("periodic", "PowerSpectrum"),
    "wavelet": ("periodic", "Wavelet"),
    "chi_square": ("goodness", "PearsonChiSquare"),
    "bump_hunter": ("goodness", "BumpHunter"),
}
_THAT_FIT = ("likelihood_ratio", "saturated")
NAMES = (*_THAT_FIT, "count", "fixed_likelihood_ratio", *_OF_SPECTRA)


@dataclass(frozen=True)
class Choice:
    """A built-in statistic's name, or a user's function and what to call it."""

    name: str = "likelihood_ratio"
    options: Mapping[str, Any] = field(default_factory=dict)
    function: Callable[..., Any] | None = None
    batch: bool = True

    def __post_init__(self) -> None:
        if self.function is None and self.name not in NAMES:
            raise InputError(f"There is no statistic {self.name!r}. {suggestion(self.name, NAMES)}")

    @property
    def fits(self) -> bool:
        return self.function is None and self.name in _THAT_FIT


def make_statistic(
    choice: Choice,
    cells: Cells,
    context: Context,
    tested: Collection[str],
    theta: Floats,
    nominal: tuple[Floats, Floats | None],
) -> Statistic:
    """`theta` is the null point from which fits start, and `nominal` holds the points behind the context."""
    model, name = cells.model, choice.name
    if choice.function is not None:
        return OfSpectra(
            model, UserStatistic(choice.function, context, batch=choice.batch, options=choice.options)
        )
    if name in _OF_SPECTRA:
        module, attribute = _OF_SPECTRA[name]
        kind = getattr(importlib.import_module(f"rootpval.statistics.{module}"), attribute)
        _check_options(choice, list(inspect.signature(kind).parameters)[1:])
        return OfSpectra(model, kind(context, **choice.options))
    _check_options(choice, [])
    if name == "count":
        return Count()
    if name == "saturated":
        return Saturated(cells, theta, tested, fit_fast)
    if name == "fixed_likelihood_ratio":
        if nominal[1] is None:
            raise InputError("fixed_likelihood_ratio compares two hypotheses, so [test] needs `alternative`.")
        return FixedLikelihoodRatio(model, cells.binned, nominal[0], nominal[1])
    if not (model.mask(tested) & model.free).any():
        raise InputError("likelihood_ratio needs `null` in [test] to set a parameter that is not fixed.")
    return LikelihoodRatio(cells, theta, tested, fit_fast)


def _check_options(choice: Choice, known: list[str]) -> None:
    for option in choice.options:
        if option not in known:
            raise InputError(f"{choice.name} has no option {option!r}. {suggestion(option, known)}")
