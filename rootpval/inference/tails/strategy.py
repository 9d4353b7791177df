"""Choosing a sampler from a pilot, and repairing or replacing it when its checks fail."""

import logging
import math
from dataclasses import replace

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.fit.fitters import fit_slow
from rootpval.inference.options import Options
from rootpval.inference.tails.estimate import Estimate, check, ladder_checks, weight_checks
from rootpval.parallel.runner import Runner
from rootpval.proposals import gradients, ladder
from rootpval.proposals.design_points import DesignPoints
from rootpval.toys.importance import Importance
from rootpval.toys.plain import Plain
from rootpval.toys.sampler import AUDIT_LIMIT, Sampler, Trial, draw, draw_until_precise
from rootpval.toys.splitting import CHAIN_LENGTH, Splitting, find_levels, most_chains
from rootpval.toys.tally import LOG_WEIGHT, PARAMETERS, Tally, Y

logger = logging.getLogger(__name__)

_PLAIN_PILOT = 1500
_PLAIN_PILOT_HITS = 4
_FEWEST_PLAIN_TOYS = 1000
_FEWEST_DRAWS = 50
_IMPORTANCE_PILOT = 110
_DEEPEST = 38  # standard deviations, where p is far below 1e-300
_REPAIRS = 2
_REPAIRED_TOYS = 20
_FEWEST_REPLICAS = 24
# A looser error is itself too uncertain to stop on.
_LOOSEST_PRECISION = 0.2


def estimate_tail(trial: Trial, options: Options, runner: Runner, best_fit: Floats | None = None) -> Estimate:
    """The distribution of the statistic and its tail. `best_fit` serves the proposal of that name."""
    spent = 0
    if options.fitter != "minuit" or not trial.statistic.likelihoods:
        estimate = _Strategy(trial, options, runner, best_fit).run()
        if not trial.statistic.likelihoods:
            return estimate
        if estimate.tally.audit <= AUDIT_LIMIT:
            return replace(
                estimate, checks={**estimate.checks, "audit": check(estimate.tally.audit, AUDIT_LIMIT)}
            )
        logger.warning(
            "The audit of the fast fits gave %.3g, so all toys now go through Minuit.", estimate.tally.audit
        )
        spent = estimate.evaluations
    trial = replace(trial, statistic=trial.statistic.fitted_by(fit_slow), audited=False)
    estimate = _Strategy(trial, options, runner, best_fit).run()
    return replace(estimate, pilots=estimate.pilots + spent, fitter="minuit")


class _Strategy:
    def __init__(self, trial: Trial, options: Options, runner: Runner, best_fit: Floats | None) -> None:
        self.trial, self.options, self.runner, self.best_fit = trial, options, runner, best_fit
        self.limit = options.work_limit(fits=bool(trial.statistic.likelihoods))
        self.precision = min(options.precision, _LOOSEST_PRECISION)
        self.spent = 0

    def run(self) -> Estimate:
        estimate = self._chosen()
        return replace(estimate, pilots=self.spent)

    def _chosen(self) -> Estimate:
        trial, method = self.trial, self.options.method
        if trial.threshold is None:
            if method not in ("auto", "plain") or self.options.proposal != "auto":
                raise InputError(
                    "Weighted toys aim at a value of the statistic, so they need data or `observed`."
                )
            return self._plain("there is no observed value")
        if self.options.proposal == "best_fit":
            return self._from_best_fit()
        if method == "plain":
            return self._plain("asked for")
        if method == "splitting":
            return self._splitting("asked for")
        if gradients.is_guided(trial):
            return self._guided()
        if method == "importance":
            raise InputError(
                "This tail has no likelihood to guide importance sampling. Use the method splitting or auto."
            )
        return self._unguided("the statistic has no likelihood to guide weighted toys")

    def _draws(self, toys: float) -> int:
        return math.ceil(toys / self.trial.toys_per_draw)

    def _pilot(self, sampler: Sampler, units: int) -> Tally:
        tally = draw(sampler, self.runner, units, "pilot")
        self.spent += tally.evaluations
        return tally

    def _produce(self, sampler: Sampler, toys: float, label: str, worst_variance: float = math.inf) -> Tally:
        """Draw the toys that were asked for, or from `toys` on until p is precise or plainly out of reach."""
        if self.options.toys is not None:
            return draw(sampler, self.runner, self._draws(self.options.toys), label)
        left = max(self.limit - self.spent, 1)
        first = min(max(self._draws(toys), _FEWEST_DRAWS), max(self._draws(left), 2))

        def hopeless(tally: Tally) -> bool:
            return tally.units * min(tally.relative_error, 1) ** 2 > worst_variance

        return draw_until_precise(sampler, self.runner, first, self.precision, left, label, hopeless)

    def _plain(self, reason: str) -> Estimate:
        sampler = Plain(self.trial)
        if self.trial.threshold is None:
            toys = self.options.toys or min(25 / self.options.precision**2, self.limit)
            draws = self._draws(toys) if self.options.toys else max(self._draws(toys), _FEWEST_DRAWS)
            return Estimate(draw(sampler, self.runner, draws, "plain toys"), "plain", reason)
        return Estimate(self._produce(sampler, _FEWEST_PLAIN_TOYS, "plain toys"), "plain", reason)

    def _unguided(self, reason: str) -> Estimate:
        toys = min(_PLAIN_PILOT, self.options.toys or _PLAIN_PILOT, self.limit / 4)
        pilot = self._pilot(Plain(self.trial), self._draws(toys))
        seen = f"{pilot.tail_toys} of {pilot.toys:,} pilot toys reached the tail"
        if pilot.tail_toys >= _PLAIN_PILOT_HITS:
            return self._plain(seen)
        return self._splitting(f"{seen}, and {reason}")

    def _splitting(self, reason: str) -> Estimate:
        trial, left = replace(self.trial, toys_per_draw=1), max(self.limit - self.spent, 1)
        levels = find_levels(trial, self.runner.rng(), left / 10)
        self.spent += levels.evaluations
        per_chain = (len(levels.values) + 1) * CHAIN_LENGTH * _FEWEST_REPLICAS
        wanted = max(0.07 * (len(levels.values) + 1) / self.precision**2, 60) if levels.reached else 60
        affordable = (self.options.toys or 0.9 * left) / per_chain
        chains = int(
            max(min(affordable if self.options.toys else wanted, affordable, most_chains(trial)), 10)
        )
        sampler = Splitting(trial, levels, chains)
        if self.options.toys is not None:
            tally = draw(
                sampler, self.runner, max(int(_FEWEST_REPLICAS * affordable / chains), 20), "splitting"
            )
        else:
            tally = draw_until_precise(
                sampler,
                self.runner,
                _FEWEST_REPLICAS,
                self.precision,
                0.9 * left,
                "splitting",
                lambda t: not t.tail_toys,
            )
        # A chain may have rejected a move only because its fit failed. About a third of moves are accepted.
        doubt = 3 * (len(levels.values) + 1) * tally.failed / tally.evaluations
        plain_toys = tally.units * chains * CHAIN_LENGTH
        checks = weight_checks(tally)
        return Estimate(tally, "splitting", reason, checks=checks, plain_toys=plain_toys, failed_share=doubt)

    def _from_best_fit(self) -> Estimate:
        if (
            self.best_fit is None
            or not gradients.is_guided(self.trial)
            or self.options.method not in ("auto", "importance")
        ):
            raise InputError(
                "The proposal best_fit is importance sampling of the right tail of likelihood_ratio."
            )
        ensemble = self.trial.ensemble
        share, share_error = ensemble.valid_share(self.runner.rng())
        sampler = Importance(
            self.trial, ladder.single(ensemble, gradients.at_points(ensemble, self.best_fit[None])), share
        )
        tally = self._produce(sampler, 4 / self.precision**2, "weighted toys", 3000)
        reason = "toys from the best fit were asked for"
        return Estimate(
            tally, "importance", reason, checks=weight_checks(tally), complete=False, scale_error=share_error
        )

    def _guided(self) -> Estimate:
        trial, free_choice = self.trial, self.options.method == "auto"
        # A glance shows whether a huge signal is out of range, which spares its many fine design points.
        huge = trial.statistic.hypotheses is not None and (trial.threshold or 0) > _DEEPEST**2
        design = gradients.find_design_points(trial, roughly=huge)
        if ladder.depth(design) > _DEEPEST and (
            huge or (design.reached.any() and trial.statistic.hypotheses is None)
        ):
            tally = draw(
                Plain(trial), self.runner, self._draws(self.options.toys or _FEWEST_PLAIN_TOYS), "plain toys"
            )
            return Estimate(tally, "plain", f"the tail is over {_DEEPEST} sigma away", underflows=True)
        design = gradients.find_design_points(trial) if huge else design
        for repairs in range(_REPAIRS + 1):
            estimate = self._importance(design, repairs)
            if estimate.method == "plain" or not estimate.failed_checks or estimate.tally.audit > AUDIT_LIMIT:
                return estimate
            failure = f"importance sampling failed its check of {', '.join(estimate.failed_checks)}"
            rows = estimate.tally.rows[estimate.tally.rows[:, Y] >= trial.binning.tail]
            repairable = repairs < _REPAIRS and trial.statistic.hypotheses is not None and len(rows)
            too_few = self.options.toys is not None and self.options.toys < 20 * ladder.depth(design)
            if (
                too_few
                or self.spent + estimate.tally.evaluations >= self.limit
                or not (repairable or free_choice)
            ):
                return estimate
            logger.info("%s", failure)
            self.spent += estimate.tally.evaluations
            if not repairable:
                break
            heaviest = rows[np.argsort(-rows[:, LOG_WEIGHT], kind="stable")[:_REPAIRED_TOYS], PARAMETERS:]
            design = DesignPoints.joined([design, gradients.design_points_at_fits(trial, heaviest)])
        return self._unguided(failure)

    def _importance(self, design: DesignPoints, repairs: int) -> Estimate:
        trial, z = self.trial, max(ladder.depth(design), 1.0)
        assert trial.threshold is not None
        # Thinning saves fits and costs draws. A run of a set size keeps all its toys.
        lean = bool(trial.statistic.likelihoods) and self.options.toys is None and not repairs
        mixture = ladder.with_ladder(trial.ensemble, design, min(0.55 / z, 0.25) if lean else 0.3)
        share, share_error = trial.ensemble.valid_share(self.runner.rng())
        sampler = Importance(trial, mixture, share)
        unaudited = replace(sampler, trial=replace(trial, audited=False))
        pilot = self._pilot(unaudited, max(self._draws(min(_IMPORTANCE_PILOT, self.limit / 4)), 10))
        p, variance = pilot.probability()[0], pilot.units * min(pilot.relative_error, 1) ** 2
        in_the_bulk = pilot.effective_toys > 5 and (p > 0.5 or variance * p > 0.7 * (1 - p))
        if self.options.method == "auto" and in_the_bulk:
            return self._plain(f"a pilot found p near {min(p, 1):.1g}, where weights gain nothing")
        if lean:
            sampler = replace(sampler, thinning=ladder.learn_thinning(pilot.rows, trial.threshold))
        worst_variance = 40 * z * (1 + 2 * repairs)
        toys = 0.8 * min(variance, 3 * z) * trial.toys_per_draw / self.precision**2
        tally = self._produce(sampler, max(toys, 300), "weighted toys", worst_variance)
        checks = weight_checks(tally) | ladder_checks(tally, float(mixture.shares[0]), share_error)
        checks["variance_per_toy"] = check(
            tally.units * min(tally.relative_error, 1) ** 2, round(worst_variance)
        )
        parts = mixture.rung_starts[2] - mixture.rung_starts[1]
        reason = (
            f"the tail is {z:.1f} sigma away, and the model shows the way (components aimed at it: {parts:,}"
        )
        reason += f"; repairs: {repairs})" if repairs else ")"
        plain_toys = 0.0 if sampler.thinning else tally.units * float(mixture.shares[0])
        return Estimate(
            tally, "importance", reason, checks=checks, scale_error=share_error, plain_toys=plain_toys
        )
