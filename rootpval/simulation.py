"""An experiment that its user simulates and analyses."""

import math
import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from rootpval._util.tables import BadKeyError, Count, NonNegative, Number, Table, at
from rootpval.config import Parameter, Toys, validated
from rootpval.config.record import as_plain_data
from rootpval.errors import InputError
from rootpval.inference.calculator import ToyCalculator
from rootpval.inference.run import finish, measure_cls, measure_distribution, measure_null, with_bins
from rootpval.inference.trials import try_simulation
from rootpval.model.spec import ModelSpec
from rootpval.readers.build import check_hypothesis
from rootpval.readers.channels import model_parameters
from rootpval.results.run import Result
from rootpval.rootio.destination import check_output
from rootpval.session import Session
from rootpval.toys.target import Target
from rootpval.toys.user_ensemble import Functions, OfBatches, UserEnsemble

_TRIAL_TOYS = 16


class _Settings(Table):
    """All that decides the distribution of the statistic."""

    generate: Callable[..., Any]
    statistic: Callable[..., Any]
    log_density: Callable[..., Any] | None = None
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    null: dict[str, Number] = Field(default_factory=dict)
    alternative: Annotated[dict[str, Number], Field(min_length=1)] | None = None
    observed: Number | None = None
    tail: Literal["right", "left"]
    tolerance: NonNegative
    batch: bool
    batch_size: Count | None = None
    title: str

    @model_validator(mode="after")
    def _has_null_parameters(self) -> Self:
        if self.log_density is not None and not self.parameters:
            raise BadKeyError(("parameters",), "`log_density` needs some, to move toys into the tail.")
        return self


class Simulation:
    """The distribution and the p-value of any statistic, for experiments that you generate.

    Parameters
    ----------
    generate
        ``generate(parameters, rng, size)`` returns a batch of `size` experiments, of any type.
        `parameters` is a dict of arrays with a value for each. All randomness must come from `rng`.
    statistic
        ``statistic(batch)`` returns a number for each experiment, or NaN where it failed.
    log_density
        ``log_density(batch, parameters)`` returns each experiment's log probability, up to terms without
        parameters. The arrays have a value for each experiment, or all have one. It allows importance
        sampling, which may move every parameter that is not fixed through its range.
    parameters
        By name, a `Parameter` or a dict of its keys. Constrained ones are drawn from their priors.
    null, alternative
        The values that each hypothesis sets. The other parameters keep their `value`.
    data
        The observed experiment, as a batch of one.
    observed
        The observed value of the statistic, in place of `data`.
    tail
        "right" for P(y >= observed), "left" for P(y <= observed).
    tolerance
        Values this near to the observed one tie with it. Set it to the noise of your fits.
    batch
        If false, the functions take one experiment and floats, and `generate` takes no `size`.
    batch_size
        The most experiments in a batch, or in a task. Default: 1000, or 100 without `batch`.
    """

    def __init__(
        self,
        generate: Callable[..., Any],
        statistic: Callable[..., Any],
        log_density: Callable[..., Any] | None = None,
        *,
        parameters: Mapping[str, Parameter | Mapping[str, Any]] | None = None,
        null: Mapping[str, float] | None = None,
        alternative: Mapping[str, float] | None = None,
        data: Any = None,
        observed: float | None = None,
        tail: str = "right",
        tolerance: float = 0.0,
        batch: bool = True,
        batch_size: int | None = None,
        title: str = "",
    ) -> None:
        given = {key: value for key, value in locals().items() if key in _Settings.model_fields}
        stated = {key: value for key, value in given.items() if value is not None}
        self._settings = settings = validated(_Settings, stated)
        names = tuple(settings.parameters)
        self._functions = Functions(generate, statistic, log_density, settings.batch, names)
        self._null = self._ensemble("null", settings.null)
        self._alternative = self._ensemble("alternative", other) if (other := settings.alternative) else None
        self._observed = settings.observed if data is None else self._value_of(data)
        # Before any toy, since the functions may fill caches.
        self._record = {key: value for key, value in as_plain_data(settings).items() if key != "observed"}

    def _ensemble(self, key: str, hypothesis: Mapping[str, float]) -> UserEnsemble:
        settings = self._settings
        parameters = model_parameters(settings.parameters)
        check_hypothesis(hypothesis, parameters, key)
        theta = np.array([hypothesis.get(name, p.value) for name, p in parameters.items()], dtype=float)
        spec = ModelSpec(tuple(parameters.values()), ())
        size = settings.batch_size or (1000 if settings.batch else 100)
        return UserEnsemble(self._functions, spec, theta, hypothesis, size)

    def _value_of(self, data: Any) -> float:
        if self._settings.observed is not None:
            raise InputError("`data` and `observed` cannot both be given.")
        with at("data"):
            value = float(self._functions.values(data if self._settings.batch else [data], 1)[0])
            if not math.isfinite(value):
                raise InputError(f"the statistic is {value}.")
        return value

    def _first_toys(self) -> list[str]:
        """Refuse functions that do not repeat themselves. Format 1 is compared by the values returned."""
        null, advice = self._null, "Take all randomness from `rng`; seed other generators from it."
        points = null.centre.take(np.zeros(min(_TRIAL_TOYS, null.block_size), dtype=np.int64))
        theta = null.priors.drawn(null.theta, points.shifts)
        rng, twin, unused = (np.random.default_rng(0) for _ in range(3))
        first, again = (null.functions.values(null.functions.toys(theta, r), len(theta)) for r in (rng, twin))
        # The priors alone may supply the randomness, but they are held still here.
        if pickle.dumps(rng) == pickle.dumps(unused) and (len(np.unique(first)) > 1 or not len(null.priors)):
            raise InputError(f"generate did not use its random numbers. {advice}")
        largest = float(np.abs(first[np.isfinite(first)]).max(initial=0)) or 1.0
        noise = self._settings.tolerance + 1e-6 * largest
        if not np.allclose(first, again, rtol=0, atol=noise, equal_nan=True):
            raise InputError(
                f"The same random numbers gave different values of the statistic. {advice} "
                "If your fits are this noisy, set `tolerance`."
            )
        # Few digits, because machines round differently.
        digits = -math.floor(math.log10(max(largest / 100, 100 * self._settings.tolerance)))
        return [f"{value:z.6g}" for value in first.round(digits)]

    def run(self, **options: Any) -> Result:
        """The distribution of the statistic and, if there is an observed value, its p-value.

        The options are those of `Analysis.run`.
        """
        if (output := options.get("output")) is not None:
            check_output(output)
        record = self._record | {"first_toys": self._first_toys()}
        stamp = {"title": self._settings.title, "analysis": {"simulation": record}, "inputs": {}}
        trial = partial(try_simulation, self._null, self._alternative, self._settings.tolerance)
        return Session(stamp, trial, Toys(), self._observed).answer("run", self._run, options)

    def _run(self, observed: float | None, calculator: ToyCalculator) -> Result:
        settings, other = self._settings, self._alternative
        self._refuse_foreign(calculator.options, observed)
        sign = 1 if settings.tail == "right" else -1
        threshold = None if observed is None else sign * observed
        target = Target(self._null, OfBatches(self._functions, settings.tolerance), sign, threshold)
        target = with_bins(target, other, calculator)
        found = {"null": measure_null(target, calculator)}
        if other is not None:
            found["alternative"] = measure_distribution(replace(target, ensemble=other), calculator)
        found |= measure_cls(target, other, found, calculator)
        name = getattr(settings.statistic, "__name__", type(settings.statistic).__name__)
        ensemble = "prior" if len(self._null.priors) else "fixed"
        return finish(target, found, calculator, channels={}, columns={}, statistic=name, ensemble=ensemble)

    def _refuse_foreign(self, options: Toys, observed: float | None) -> None:
        for name in ("proposal", "fitter", "toys_per_draw"):
            if getattr(options, name) != Toys.model_fields[name].default:
                raise InputError(f"The option {name} does not apply to a Simulation.")
        if options.method == "splitting":
            raise InputError("Splitting needs to move a toy in small steps, which a Simulation cannot do.")
        if options.method == "importance" and (observed is None or self._null.steering is None):
            raise InputError("Importance sampling needs `log_density`, and `data` or `observed`.")
        if options.toys == 1:
            raise InputError("An error needs at least two toys.")
