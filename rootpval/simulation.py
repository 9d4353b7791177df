"""An experiment that its user simulates and analyses."""

import math
import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self, Unpack

import numpy as np
from pydantic import Field, model_validator

from rootpval._util.tables import BadKeyError, Count, NonNegative, Number, Table, at
from rootpval.config import Parameter, Toys, validated
from rootpval.config.record import as_plain_data
from rootpval.errors import InputError
from rootpval.inference.simulated.run import SimulatedTest, run_simulated
from rootpval.io.destination import check_output
from rootpval.model.spec import ModelSpec
from rootpval.readers.build import check_hypothesis
from rootpval.readers.channels import model_parameters
from rootpval.results.run import Result
from rootpval.session import Keywords, Session, answer
from rootpval.toys.simulated import Experiment, Functions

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
        keys = {key: value for key, value in locals().items() if value is not None}
        self._settings = settings = validated(
            _Settings, {key: keys[key] for key in _Settings.model_fields if key in keys}
        )
        self._functions = Functions(
            generate, statistic, log_density, settings.batch, tuple(settings.parameters)
        )
        self._test = SimulatedTest(
            null=self._experiment("null", settings.null),
            alternative=self._experiment("alternative", other) if (other := settings.alternative) else None,
            observed=settings.observed if data is None else self._value_of(data),
            tolerance=settings.tolerance,
            name=getattr(statistic, "__name__", type(statistic).__name__),
        )
        # Before any toy, since the functions may fill caches.
        self._record = {key: value for key, value in as_plain_data(settings).items() if key != "observed"}

    def _experiment(self, key: str, hypothesis: Mapping[str, float]) -> Experiment:
        settings = self._settings
        parameters = model_parameters(settings.parameters)
        check_hypothesis(hypothesis, parameters, key)
        theta = np.array([hypothesis.get(name, p.value) for name, p in parameters.items()], dtype=float)
        held = {*hypothesis, *(name for name, p in parameters.items() if p.fixed)}
        return Experiment(
            self._functions,
            ModelSpec(tuple(parameters.values()), ()),
            theta,
            held,
            1 if settings.tail == "right" else -1,
            settings.batch_size or (1000 if settings.batch else 100),
        )

    def _value_of(self, data: Any) -> float:
        if self._settings.observed is not None:
            raise InputError("`data` and `observed` cannot both be given.")
        with at("data"):
            value = float(self._functions.values(data if self._settings.batch else [data], 1)[0])
            if not math.isfinite(value):
                raise InputError(f"the statistic is {value}.")
        return value

    def _first_toys(self) -> list[str]:
        """The statistic on a few fixed toys, which shows settings that are hidden in objects or files."""
        null, advice = self._test.null, "Take all randomness from `rng`; seed other generators from it."
        points = null.centre.take(np.zeros(min(_TRIAL_TOYS, null.block_size), dtype=np.int64))
        theta = null.priors.drawn(null.theta, points.shifts)
        rng, twin, unused = (np.random.default_rng(0) for _ in range(3))
        first, again = (null.functions.values(null.functions.toys(theta, r), len(theta)) for r in (rng, twin))
        # The priors alone may supply the randomness, but they are held still here.
        if pickle.dumps(rng) == pickle.dumps(unused) and (len(np.unique(first)) > 1 or not len(null.priors)):
            raise InputError(f"generate did not use its random numbers. {advice}")
        largest = float(np.abs(first[np.isfinite(first)]).max(initial=0)) or 1.0
        if not np.allclose(first, again, rtol=0, atol=self._test.tolerance + 1e-6 * largest, equal_nan=True):
            raise InputError(
                f"The same random numbers gave different values of the statistic. {advice} "
                "If your fits are this noisy, set `tolerance`."
            )
        # Few digits, because machines round differently.
        digits = -math.floor(math.log10(max(largest / 100, 100 * self._test.tolerance)))
        return [f"{value:z.6g}" for value in first.round(digits)]

    def run(self, **options: Unpack[Keywords]) -> Result:
        """The distribution of the statistic and, if there is an observed value, its p-value.

        The options are those of `Analysis.run`.
        """

        def work(session: Session) -> Result:
            test = self._test if session.observed is None else replace(self._test, observed=session.observed)
            findings = run_simulated(test, session.options, session.runner)
            return Result(replace(findings, summary=replace(findings.summary, **session.stamp)))

        if (output := options.get("output")) is not None:
            check_output(output)
        record = self._record | {"first_toys": self._first_toys()}
        if options.get("observed") is None:
            options["observed"] = self._test.observed  # A checkpoint is for one observed value.
        stamp = {"title": self._settings.title, "analysis": {"simulation": record}, "inputs": {}}
        return answer("run", work, options, stamp, Toys())
