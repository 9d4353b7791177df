"""A question made ready for toys: the model compiled, the data fitted, the statistic built."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval._util.sizes import MAX_VALUES_PER_DRAW
from rootpval.errors import InputError
from rootpval.fit.fits import FAILED, Fits
from rootpval.fit.fitters import fit_confirmed
from rootpval.fit.geometry import at_distance
from rootpval.fit.search import search_for_data
from rootpval.inference.options import Toys
from rootpval.inference.validity import check_data, check_rates, check_widths
from rootpval.model.cells import cut_into_cells
from rootpval.model.model import Model
from rootpval.model.priors import Priors
from rootpval.model.spec import ModelSpec
from rootpval.proposals.base import Proposal
from rootpval.proposals.gradients import is_guided, point_with_asimov_q
from rootpval.proposals.tilted import BestFitProposal
from rootpval.statistics.asymptotics import Wilks
from rootpval.statistics.base import Statistic
from rootpval.statistics.context import Context
from rootpval.statistics.registry import Choice, make_statistic
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.target import Target

logger = logging.getLogger(__name__)

# Up to this q, ordinary cells leave the weights nearly as sharp as the statistic.
_COARSE_Q = 40.0


@dataclass(frozen=True)
class Question:
    """A model, its data and a test, with the names of the analysis file.

    Attributes
    ----------
    point
        Values of fixed parameters, in a scan.
    """

    spec: ModelSpec
    data: Mapping[str, Floats] | None = None
    null: Mapping[str, float] = field(default_factory=dict)
    alternative: Mapping[str, float] | None = None
    statistic: Choice = field(default_factory=Choice)
    observed: float | None = None
    tail: str = "right"
    ensemble: str | None = None
    point: Mapping[str, float] = field(default_factory=dict)


class FittedModel:
    """Everything about a question that needs no toys.

    Attributes
    ----------
    null, alternative
        The points that generate toys: each hypothesis, with the other parameters fitted to the data.
    observed
        The statistic's value, given or from the data, if there is one.
    """

    def __init__(self, question: Question) -> None:
        self.question, point = question, question.point
        self.kind = question.ensemble or ("frequentist" if question.statistic.fits else "prior")
        self.sign = 1 if question.tail == "right" else -1
        parameters = [replace(p, value=point.get(p.name, p.value)) for p in question.spec.parameters]
        spec = replace(question.spec, parameters=tuple(parameters))
        self.model = model = Model(spec, [*question.null, *(question.alternative or ())])
        self.data = None if question.data is None else model.observed(question.data)
        # Where priors replace all that a fit would give, none is needed.
        needs_fit = question.statistic.fits or self.kind != "prior" or (model.free & ~model.has_prior).any()
        self.fits_data = self.data is not None and bool(needs_fit)
        if question.statistic.fits or self.fits_data:
            check_widths(model, model.free)

        hypotheses = [question.null] + ([] if question.alternative is None else [question.alternative])
        self.cells = cut_into_cells(model, np.array([model.point(h) for h in hypotheses]))
        self.null = self.fit(question.null, "null")
        other = question.alternative
        self.alternative = None if other is None else self.fit(other, "alternative")
        self._best: Floats | None = None
        self.statistic, self.observed = self._statistic(), question.observed
        if self.data is not None:
            self._measure()
        deep = self.statistic.hypotheses is not None and (self.observed or 0) > _COARSE_Q
        reshaped = self._reshaped() if model.unbinned else []
        if self.fits_data or deep or reshaped:
            points = [theta for theta in (self.null, self.alternative, *reshaped) if theta is not None]
            fineness = min(((self.observed or 0) / _COARSE_Q) ** 0.5, 4) if deep else 1
            self.cells = cut_into_cells(model, np.array(points), self.cells, fineness)

    def _reshaped(self) -> list[Floats]:
        """Points near the threshold in each tested parameter of a shape. Proposals need cells for these."""
        hypotheses, model = self.statistic.hypotheses, self.model
        if hypotheses is None or not 0 < (self.observed or 0) < 1e4:
            return []
        columns, axes = hypotheses.pois[model.in_shapes[hypotheses.pois]], np.eye(len(self.null))
        rays = np.array([side * axes[column] for column in columns for side in hypotheses.sides(column)])
        if not rays.size:
            return []
        origins, distance = np.tile(self.null, (len(rays), 1)), np.sqrt(self.observed or 0)
        return list(at_distance(self.cells.binned, origins, rays, hypotheses.bounds, distance))

    def fit(self, hypothesis: Mapping[str, float], name: str) -> Floats:
        """The hypothesis, with the other parameters at their global fit to the data if there is one."""
        model = self.model
        theta, free = model.point(hypothesis), model.free & ~model.mask(hypothesis)
        if self.data is not None and self.fits_data and free.any():
            fits = search_for_data(model, self.cells.binned, free, theta)(fit_confirmed, self.data, theta)
            theta = _converged(fits, name) if fits.value[0] < np.inf else theta
        check_rates(self.cells, theta, name)
        if self.data is not None and name == "null":
            # A prior can expect events where its parameter's value does not, as after an empty sideband.
            priors = Priors(model.spec, hypothesis if self.kind == "prior" else model.names)
            check_data(self.cells, priors.drawn(theta, np.zeros((1, len(priors))))[0], self.data, name)
        return theta

    def _nominal(self, theta: Floats, hypothesis: Mapping[str, float]) -> Floats:
        """The point with its constrained parameters as they were before the fit."""
        return self.model.point(hypothesis, np.where(self.model.has_prior, self.model.values, theta))

    def _statistic(self) -> Statistic:
        question, binned = self.question, self.cells.binned
        null, alternative = self._nominal(self.null, question.null), None
        if self.alternative is not None:
            alternative = self._nominal(self.alternative, question.alternative or {})

        def spectra(theta: Floats) -> dict[str, Floats]:
            rates = binned.expected(theta[None])[0]
            return {channel.name: rates[binned.bins[channel.name]] for channel in question.spec.channels}

        edges = {channel.name: channel.edges for channel in binned.channels}
        signal = null if alternative is None else alternative
        self.context = Context(
            edges={channel.name: edges[channel.name] for channel in question.spec.channels},
            binned={channel.name: channel.binned for channel in question.spec.channels},
            null=spectra(null),
            alternative=None if alternative is None else spectra(alternative),
            point=dict(question.point),
            parameters=dict(zip(binned.names, signal.tolist(), strict=True)),
        )
        nominal = null, alternative
        return make_statistic(question.statistic, self.cells, self.context, question.null, self.null, nominal)

    def _measure(self) -> None:
        assert self.data is not None
        if self.observed is not None and self.statistic.hypotheses is None:
            return
        values = self.statistic.fitted_by(fit_confirmed)(self.data)
        if hypotheses := self.statistic.hypotheses:
            # A null fit stuck in a poor minimum would fake a signal. The best fit may know a better one.
            start = self.model.point(self.question.null, values.fits[1].theta[0])
            again = fit_confirmed(self.statistic.likelihoods[0], self.data, start)
            if again.status[0] != FAILED and again.value[0] < values.fits[0].value[0] - 1e-3:
                self.null = np.where(hypotheses.null_free, again.theta[0], self.null)
                self.statistic = self._statistic()
                values = self.statistic.fitted_by(fit_confirmed)(self.data)
            self._best = _converged(values.fits[1], "best")
        if values.fits and not np.allclose(self.statistic(self.data).y, values.y, rtol=1e-6, atol=0.02):
            logger.warning("The fast fits miss the data's value, so Minuit confirms every toy's fits too.")
            self.statistic = self.statistic.fitted_by(fit_confirmed)
        if self.observed is None:
            self.observed = float(values.y[0])

    @property
    def searched(self) -> Integers:
        """The parameters over which the statistic is a maximum, as the null leaves them undefined."""
        hypotheses = self.statistic.hypotheses
        return np.empty(0, dtype=np.int64) if hypotheses is None else hypotheses.searched

    @property
    def wilks(self) -> Wilks | None:
        return self.statistic.wilks if self.sign > 0 else None

    @cached_property
    def best_fit(self) -> Floats | None:
        """The fit to the data or, without data, the signal whose Asimov data give the observed q."""
        hypotheses, binned = self.statistic.hypotheses, self.cells.binned
        if self._best is not None:
            return self._best
        if self.fits_data:
            tests_any = (self.model.free & self.model.mask(self.question.null)).any()
            return self.fit({}, "best") if tests_any else self.null
        if hypotheses is None or self.observed is None:
            return None
        origin, q = self.null[None], max(self.observed, 1e-9)
        points = point_with_asimov_q(binned, hypotheses, origin, hypotheses.steps(binned, origin), q)
        return np.asarray(points[0])

    def target(self, options: Toys) -> Target[Ensemble]:
        """The tail of the null from the observed value on, as yet without bins."""
        ensemble = Ensemble(self.cells, self.null, self.kind, self.question.null)
        # Without priors there is no draw to share.
        reuse = options.toys_per_draw if len(ensemble.priors) else 1
        if reuse > 1 and reuse * (len(ensemble.means) + ensemble.events) > MAX_VALUES_PER_DRAW:
            raise InputError(
                f"toys_per_draw times the size of a toy is above the limit of {MAX_VALUES_PER_DRAW:,}."
            )
        if options.toys is not None and options.toys <= reuse:
            raise InputError(f"An error needs at least two independent draws, so more than {reuse} toys.")
        threshold = None if self.observed is None else self.sign * self.observed
        return Target(ensemble, self.statistic, self.sign, threshold, toys_per_draw=reuse)

    def proposal(self, options: Toys) -> Proposal | None:
        """The one that the options ask for in place of the target's own."""
        if options.proposal == "auto" or self.observed is None:  # The calculator refuses the latter.
            return None
        guided = is_guided(self.target(options)) and options.method in ("auto", "importance")
        if not guided or self.best_fit is None:
            raise InputError("best_fit is importance sampling of the right tail of likelihood_ratio.")
        return BestFitProposal(self.best_fit)

    @cached_property
    def alternative_ensemble(self) -> Ensemble | None:
        if self.alternative is None:
            return None
        return Ensemble(self.cells, self.alternative, self.kind, self.question.alternative or ())

    def at_nominal(self) -> Ensemble:
        """The null without its priors."""
        return Ensemble(self.cells, self._nominal(self.null, self.question.null), "fixed")


def _converged(fits: Fits, name: str) -> Floats:
    if fits.status[0] == FAILED:
        raise InputError(
            f"The {name} fit to the data does not converge. "
            "Give the parameters closer values or narrower ranges."
        )
    return np.asarray(fits.theta[0])
