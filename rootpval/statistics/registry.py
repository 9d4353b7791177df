"""The statistics by name, built-in or registered."""

import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from rootpval._util.arrays import Floats
from rootpval.errors import InputError, suggestion
from rootpval.fit.fitters import fit_fast
from rootpval.model.cells import Cells
from rootpval.statistics.base import Statistic
from rootpval.statistics.context import Context
from rootpval.statistics.hypotheses import NestedHypotheses
from rootpval.statistics.likelihood_ratio import LikelihoodRatio, Saturated
from rootpval.statistics.linear import Count, FixedLikelihoodRatio
from rootpval.statistics.spectra import OfSpectra
from rootpval.statistics.user import UserStatistic

# These need only the spectra, and are imported when they are asked for.
_OF_SPECTRA = {
    "power_spectrum": "periodic:PowerSpectrum",
    "wavelet": "periodic:Wavelet",
    "chi_square": "goodness:PearsonChiSquare",
    "bump_hunter": "goodness:BumpHunter",
}
_THAT_FIT = ("likelihood_ratio", "saturated")
BUILT_IN = (*_THAT_FIT, "count", "fixed_likelihood_ratio", *_OF_SPECTRA)
_registered: dict[str, Callable[..., Any]] = {}


def register_statistic(name: str, kind: Callable[..., Any]) -> None:
    """Let `statistic` in `[test]` take this name.

    Parameters
    ----------
    kind
        A class whose constructor takes a `Context` and keyword-only options. Its objects map a dict of
        batches, by channel name, to one number per toy.
    """
    if name in BUILT_IN or not (isinstance(name, str) and name.isidentifier()):
        raise InputError(f"A statistic cannot be called {name!r}. Choose a word that no built-in one has.")
    if not callable(kind):
        raise InputError(f"The statistic {name} must be a class, but is a {type(kind).__name__}.")
    _registered[name] = kind


@dataclass(frozen=True)
class Choice:
    """A statistic as the user names it. It carries the user's code, so workers need no registry.

    Attributes
    ----------
    function, kind
        A user's function of the toys, or a registered class.
    """

    name: str = "likelihood_ratio"
    options: Mapping[str, Any] = field(default_factory=dict)
    function: Callable[..., Any] | None = None
    batch: bool = True
    kind: Callable[..., Any] | None = None

    @staticmethod
    def named(name: str, options: Mapping[str, Any]) -> "Choice":
        if name not in (known := [*BUILT_IN, *_registered]):
            raise InputError(f"There is no statistic {name!r}. {suggestion(name, known)}")
        return Choice(name, options, kind=_registered.get(name))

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
    model, name, kind = cells.model, choice.name, choice.kind
    if choice.function is not None:
        function = UserStatistic(choice.function, context, batch=choice.batch, options=choice.options)
        return OfSpectra(model, name, function)
    if name in _OF_SPECTRA:
        kind = pkgutil.resolve_name(f"rootpval.statistics.{_OF_SPECTRA[name]}")
    if kind is not None:
        _check_options(choice, list(inspect.signature(kind).parameters.values())[1:])
        return OfSpectra(model, name, kind(context, **choice.options))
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
    return LikelihoodRatio(cells, NestedHypotheses(cells.binned, theta, tested), fit_fast)


def _check_options(choice: Choice, parameters: list[inspect.Parameter]) -> None:
    known = [parameter.name for parameter in parameters]
    for option in choice.options:
        if option not in known:
            raise InputError(f"{choice.name} has no option {option!r}. {suggestion(option, known)}")
    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.name not in choice.options:
            raise InputError(f"{choice.name} needs the option {parameter.name!r}.")
