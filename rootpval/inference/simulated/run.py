"""One test of a user's own experiment: choosing the sampler, and reporting."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.fit.fits import FAILED
from rootpval.inference import edges as binning
from rootpval.inference.findings import Findings, Summary
from rootpval.inference.options import Options
from rootpval.inference.run import SURVEY_SEED, SURVEY_TOYS, alternative_keys, null_keys, toy_rows
from rootpval.inference.tails.estimate import Checks, Estimate, check, ladder_checks, weight_checks
from rootpval.parallel.runner import Runner
from rootpval.proposals.cross_entropy import CrossEntropy, OutOfReachError, log_tails
from rootpval.toys.sampler import draw, draw_until_precise
from rootpval.toys.simulated import Experiment, Simulated
from rootpval.toys.tally import LOG_WEIGHT, TAIL, Binning, Tally, Y

logger = logging.getLogger(__name__)

_PLAIN_PILOT = 1000
_PLAIN_PILOT_HITS = 15  # With more, plain toys cost less than the search for a proposal.
_CHECKED_TOYS = 6000
_ATTEMPTS = 3
# A toy is heavy if its weight is above this many times z times the probability beyond it.
_HEAVY = 100.0
_MOST_HEAVY_SHARE = 0.04


@dataclass(frozen=True)
class SimulatedTest:
    """What is asked. Values of the statistic within `tolerance` of each other tie."""

    null: Experiment
    alternative: Experiment | None
    observed: float | None
    tolerance: float
    name: str

    def noise(self, y: Floats | float) -> Floats | float:
        return self.tolerance + 1e-11 * np.abs(y)


def run_simulated(test: SimulatedTest, options: Options, runner: Runner) -> Findings:
    """The summary still lacks the title, the analysis, its inputs and the version."""
    _refuse_foreign(test, options)
    sign = test.null.sign
    threshold = None if test.observed is None else sign * test.observed
    edges, surveyed = _edges(test, threshold, options)
    cuts = Binning.around(edges, threshold, test.noise)
    strategy = _Strategy(test.null, cuts, options, runner.branch(0))
    null = strategy.run()
    keys = null_keys(null, threshold, options)
    keys["warnings"] += strategy.warnings
    estimates, y_alternative = [null], None
    if test.alternative is not None:
        other = _Strategy(test.alternative, cuts, options, runner.branch(2)).distribution("")
        estimates.append(other)
        y_alternative = other.distribution(edges, None, sign)
        keys |= (
            alternative_keys(null.other_side(), other.other_side(), keys["warnings"]) if keys.get("p") else {}
        )
    summary = Summary(
        **keys,
        observed=test.observed,
        statistic=test.name,
        tail="right" if sign > 0 else "left",
        ensemble="prior" if len(test.null.priors) else "fixed",
        seed=runner.seed,
        seeds=[runner.seed],
        evaluations=surveyed + sum(estimate.evaluations for estimate in estimates),
        failed_fits=sum(estimate.tally.failed for estimate in estimates),
    )
    rows = toy_rows(null.tally, sign, {})
    rows.statistic[rows.status == FAILED] = np.nan
    return Findings(summary, null.distribution(edges, threshold, sign), y_alternative, None, {}, rows)


def _refuse_foreign(test: SimulatedTest, options: Options) -> None:
    for name in ("proposal", "fitter", "toys_per_draw"):
        if getattr(options, name) != getattr(Options, name):
            raise InputError(f"The option {name} does not apply to a Simulation.")
    if options.method == "splitting":
        raise InputError("Splitting needs to move a toy in small steps, which a Simulation cannot do.")
    if options.method == "importance" and (test.observed is None or test.null.functions.log_density is None):
        raise InputError("Importance sampling needs `log_density`, and `data` or `observed`.")
    if options.toys == 1:
        raise InputError("An error needs at least two toys.")


def _edges(test: SimulatedTest, threshold: float | None, options: Options) -> tuple[Floats, int]:
    """The edges of the signed statistic, the same for any seed, and the evaluations spent on them."""
    if options.y_edges is not None:
        given = [test.null.sign * edge for edge in options.y_edges]
        return binning.given_edges(given, threshold, 2 * float(test.noise(threshold or 0))), 0
    samples = []
    for experiment in filter(None, (test.null, test.alternative)):
        with Runner(SURVEY_SEED) as runner:
            sampler = Simulated(experiment, Binning.around(np.zeros(1), None, test.noise))
            samples.append(draw(sampler, runner.branch(2**31), SURVEY_TOYS, "survey").rows[:, Y])
    return binning.edges_around(np.concatenate(samples), threshold), SURVEY_TOYS * len(samples)


def _log_heavy(log_tail: Floats | float, heavy: float) -> Floats:
    limit: Floats = log_tail + np.log(heavy * np.sqrt(np.maximum(-2 * log_tail, 1)))
    return limit


def heavy_share(tally: Tally, threshold: float, heavy: float) -> float:
    """The largest share that heavy toys have in the probability beyond any value up to the threshold.

    A part of the tail that no component aims at is still reached near the bulk, by toys from the lower
    rungs. Their weights are far above those of the other toys with the same value of the statistic.
    """
    y, log_weights = tally.rows[:, Y], tally.rows[:, LOG_WEIGHT]
    tails = log_tails(y, log_weights, threshold)
    flagged = log_weights > _log_heavy(tails - math.log(len(y)), heavy)
    return float(np.exp(log_tails(y, np.where(flagged, log_weights, -np.inf), threshold) - tails).max())


class _Strategy:
    def __init__(self, experiment: Experiment, cuts: Binning, options: Options, runner: Runner) -> None:
        self.experiment, self.cuts, self.options, self.runner = experiment, cuts, options, runner
        self.plain = Simulated(experiment, cuts)
        self.limit = options.work_limit(fits=True)
        self.precision = min(options.precision, 0.2)  # A looser error is too uncertain to stop on.
        self.spent = 0
        self.warnings: list[str] = []

    def run(self) -> Estimate:
        return replace(self._chosen(), pilots=self.spent)

    def distribution(self, reason: str) -> Estimate:
        toys = self.options.toys or max(int(min(25 / self.options.precision**2, self.limit)), 2)
        return Estimate(draw(self.plain, self.runner, toys, "plain toys"), "plain", reason)

    def _chosen(self) -> Estimate:
        if math.isnan(self.cuts.tail):
            return self.distribution("there is no observed value")
        if self.options.method == "plain":
            return self._plain("asked for")
        if self.experiment.functions.log_density is None:
            return self._plain("weighted toys need a log_density")
        if self.options.method == "auto":
            pilot = draw(self.plain, self.runner, min(_PLAIN_PILOT, self.limit // 4 + 1), "pilot")
            self.spent += pilot.evaluations
            if pilot.tail_toys >= _PLAIN_PILOT_HITS:
                return self._plain(f"{pilot.tail_toys} of {pilot.toys:,} pilot toys reached the tail")
        climb = CrossEntropy(self.experiment, self.runner, self.cuts.tail, self._left / 2)
        try:
            return self._importance(climb)
        except OutOfReachError as cause:
            logger.info("No weighted toys: %s", cause)
            self.warnings.append(f"Weighted toys could not be used, because {cause}.")
        finally:
            self.spent += climb.evaluations
        return self._plain("weighted toys could not be used")

    @property
    def _left(self) -> int:
        return max(self.limit - self.spent, 2)

    def _produce(self, sampler: Simulated, first: int, left: int, label: str) -> Tally:
        if self.options.toys is not None:
            return draw(sampler, self.runner, self.options.toys, label)
        return draw_until_precise(sampler, self.runner, min(first, left), self.precision, left, label)

    def _plain(self, reason: str) -> Estimate:
        return Estimate(self._produce(self.plain, _PLAIN_PILOT, self._left, "plain toys"), "plain", reason)

    def _importance(self, climb: CrossEntropy) -> Estimate:
        ladder, toys, heavy = climb.ladder(), _CHECKED_TOYS, _HEAVY
        cause = "their check needs more evaluations than the work limit allows"
        for attempt in range(_ATTEMPTS):
            if 2 * toys > self._left - climb.evaluations:
                break
            if attempt:
                ladder = climb.balanced(ladder, toys // 6)
            sampler = Simulated(self.experiment, self.cuts, ladder)
            pilot = draw(sampler, self.runner, toys, "checking the weights")
            self.spent += toys
            checks = self._checks(pilot, sampler, heavy)
            if all(outcome["passed"] for outcome in checks.values()):
                sampler = replace(
                    sampler, heavy=float(_log_heavy(pilot.sets[0, TAIL] - math.log(toys), heavy))
                )
                wanted = int(toys * max(1.1 * (pilot.relative_error / self.precision) ** 2, 0.5))
                tally = self._produce(sampler, wanted, self._left - climb.evaluations, "weighted toys")
                self.spent += tally.evaluations
                reason = f"pilots found {len(ladder.shares):,} components on {len(ladder.rung_starts)} rungs"
                # A run of fewer toys than the pilot says less about coverage than the pilot did.
                judged = tally if len(tally.rows) > len(pilot.rows) else pilot
                checks = self._checks(tally, sampler, heavy, judged)
                if checks["heavy_share"]["passed"]:
                    self.spent -= tally.evaluations
                    return Estimate(tally, "importance", reason, checks=checks)
            cause = "the tail has a part that no values of the parameters aim at well"
            # More toys can bear heavier ones. They grow faster, so the check becomes stricter.
            toys, heavy = 5 * toys, 3 * heavy
        raise OutOfReachError(cause)

    def _checks(self, tally: Tally, sampler: Simulated, heavy: float, judged: Tally | None = None) -> Checks:
        assert sampler.ladder is not None
        share = heavy_share(judged or tally, self.cuts.tail, heavy)
        checks = weight_checks(tally) | ladder_checks(tally, float(sampler.ladder.shares[0]))
        if not (checks["mean_weight_pull"]["passed"] and checks["rung_pull"]["passed"]):
            raise OutOfReachError("log_density is not the density of the toys that generate gives")
        return checks | {"heavy_share": check(share, _MOST_HEAVY_SHARE)}
