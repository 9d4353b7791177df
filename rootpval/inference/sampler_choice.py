"""The calculator's work on one target: pilot, choice of sampler, exploration, checks and repair."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rootpval.errors import InputError
from rootpval.inference.stages import Goal, Stages
from rootpval.parallel.runner import Runner
from rootpval.proposals.base import OutOfReachError, Proposal, UnderflowError
from rootpval.proposals.exploration import Exploration, Explored, depth_of
from rootpval.proposals.explored import ExploredProposal
from rootpval.toys.checks import failed, weight_checks
from rootpval.toys.importance import Importance, Mixture
from rootpval.toys.measurement import Measurement, ToyWork
from rootpval.toys.plain import Plain
from rootpval.toys.splitting import CHAIN_LENGTH, Splitting, find_levels, most_chains
from rootpval.toys.tally import Tally
from rootpval.toys.target import Target
from rootpval.toys.tuning import AUDIT_LIMIT, DISTRIBUTION_TOYS, FEWEST_PLAIN_TOYS, SMALLEST_P

logger = logging.getLogger(__name__)

_PLAIN_PILOT, _PLAIN_PILOT_HITS = 1500, 4
ENOUGH_HITS = "enough pilot toys reached the tail"
_FEWEST_REPLICAS = 24
# The least -ln p that is assumed of a tail to which splitting found no way.
_DEEP_GUESS = 70.0
# With no more of the tail than this outside what weighted toys cover, splitting is not needed.
_NEGLIGIBLE_REST = 0.015
# A proposal that misses more of the tail counts as none, if this many evaluations are left for splitting.
_MOSTLY_MISSED, _SPLITTING_WORK = 0.9, 1e6
# With fewer toys that were asked for, a failed check says nothing about the proposal.
_FEWEST_JUDGED_TOYS = 200


def plain_suffices(stages: Stages, proposals: Sequence[Proposal | None]) -> list[bool]:
    """Which tails plain toys will give.

    A pilot tells, since keeping the final toys only where they reach the tail would bias p upwards.
    """
    goal = stages.goal
    if goal.method != "auto" or stages.targets[0].threshold is None:
        return [goal.method in ("auto", "plain")] * len(proposals)
    pilots = stages.pilot(Plain(stages.targets), min(_PLAIN_PILOT, goal.toys or _PLAIN_PILOT))
    needed = (0.0 if proposal is None else proposal.plain_above for proposal in proposals)
    return [
        t.tail_toys >= max(_PLAIN_PILOT_HITS, share * t.toys) for t, share in zip(pilots, needed, strict=True)
    ]


def plain_tallies(stages: Stages, served: Sequence[bool], label: str) -> list[Tally]:
    def sampler(chosen: Sequence[int]) -> Plain:
        return Plain([stages.targets[i] for i in chosen])

    aimed = stages.targets[0].threshold is not None
    first = stages.first(FEWEST_PLAIN_TOYS if aimed else DISTRIBUTION_TOYS / stages.goal.precision**2)
    return stages.produce(sampler, first, label, lambda i, _: served[i])


def measured(
    target: Target[Any], tally: Tally, method: str, reason: str, spent: float, **keys: Any
) -> Measurement:
    evaluations = int(spent + tally.evaluations) * target.statistic.evaluations
    work = ToyWork(tally.toys, evaluations, tally.failed, tally.refitted)
    reason = "there is no observed value" if target.threshold is None else reason
    keys.setdefault("plain_toys", tally.units)
    return Measurement(tally, method, target.edges, target.threshold, reason, work=work, **keys)


class SamplerChoice:
    """Chooses the sampler for one target, and repairs or replaces it when its checks fail."""

    def __init__(self, target: Target[Any], goal: Goal, runner: Runner) -> None:
        self.target, self.goal, self.runner = target, goal, runner
        self.stages, self.explored = Stages([target], goal, runner), 0

    def run(self, proposal: Proposal | None) -> Measurement:
        method, aimed = self.goal.method, self.target.threshold is not None
        if not aimed and method not in ("auto", "plain"):
            raise InputError("Weighted toys aim at a value of the statistic, so need data or `observed`.")
        if not aimed or method == "plain":
            return self._plain("asked for")
        if method == "splitting":
            return self._by_levels("asked for")
        if proposal is None and method == "importance":
            raise InputError("Nothing guides importance sampling to this tail. Use splitting or auto.")
        if proposal is None:
            lack = (
                "the statistic has no likelihood"
                if self.target.ensemble.steering
                else "there is no log_density"
            )
            return self._unguided(f"{lack} to guide weighted toys")
        if method == "auto" and not proposal.is_quick and plain_suffices(self.stages, [proposal])[0]:
            return self._plain(ENOUGH_HITS)
        try:
            return self._importance(proposal)
        except UnderflowError as cause:
            self.stages.goal = replace(self.goal, toys=self.goal.toys or FEWEST_PLAIN_TOYS)
            found = self._plain(str(cause))
            bound = None if found.tally.tail_toys else SMALLEST_P
            return replace(found, bound=bound, cause="it is too small to write")
        except OutOfReachError as cause:
            found = self._unguided("weighted toys could not be used")
            return replace(found, notes=(f"Weighted toys could not be used, because {cause}.",))

    def _measured(self, tally: Tally, method: str, reason: str, **keys: Any) -> Measurement:
        found = measured(self.target, tally, method, reason, self.stages.spent[0], **keys)
        return replace(found, work=replace(found.work, exploration=self.explored))

    def _plain(self, reason: str) -> Measurement:
        return self._measured(plain_tallies(self.stages, [True], "plain toys")[0], "plain", reason)

    def _unguided(self, reason: str) -> Measurement:
        if self.target.ensemble.steering != "counts":
            return self._plain(reason)
        if plain_suffices(self.stages, [None])[0]:
            return self._plain(ENOUGH_HITS)
        return self._by_levels(f"fewer than {_PLAIN_PILOT_HITS} pilot toys reached the tail, and {reason}")

    def _by_levels(self, reason: str) -> Measurement:
        """Splitting, for as much of the tail as the exploration leaves to it."""
        target, precision = replace(self.target, toys_per_draw=1), self.stages.precision
        levels = find_levels(target, self.runner.rng(), self.stages.left / 10)
        self.stages.spent += levels.evaluations
        found = self._explore(
            target, None, levels.depth if levels.reached else max(levels.depth, _DEEP_GUESS)
        )
        if found is None:
            return self._splitting(Splitting(target, levels), 1.0, reason)
        proposal = ExploredProposal(found, reason)
        sampler = proposal.sampler(target, self.runner, toys=self.goal.toys, evaluations=self.stages.left)
        covered, rest = proposal.covered(
            sampler, levels, self.runner.rng(), precision * math.sqrt(_FEWEST_REPLICAS)
        )
        if self.goal.method == "auto" and rest < _NEGLIGIBLE_REST and (found.is_whole or not levels.reached):
            sampler = replace(sampler, target=self.target)
            if self._is_final(
                weighted := self._weighted(proposal, sampler, proposal.first_toys(None, precision))
            ):
                return weighted
            self.stages.spent += weighted.tally.evaluations
        most = max(int((self.goal.toys or self.stages.left) / _FEWEST_REPLICAS / 2), 1)
        covered = replace(covered, toys=min(covered.toys, most))
        measured = self._splitting(Splitting(target, levels, covered=covered), rest, reason)
        return replace(measured, scale_error=sampler.scale_error)

    def _splitting(self, sampler: Splitting, share: float, reason: str) -> Measurement:
        """With enough chains for this share of the tail."""
        levels, toys = sampler.levels, self.goal.toys
        steps, weighted = len(levels.values) + 1, sampler.covered.toys if sampler.covered else 0
        affordable = max((toys or self.stages.left) / _FEWEST_REPLICAS - weighted, 0) / (steps * CHAIN_LENGTH)
        wanted = max(0.07 * steps * (share / self.stages.precision) ** 2 if levels.reached else 0, 60)
        chains = int(max(min(affordable if toys else wanted, affordable, most_chains(sampler.target)), 10))
        sampler = replace(sampler, chains=chains)
        first = max(int(_FEWEST_REPLICAS * affordable / chains), 20) if toys else _FEWEST_REPLICAS
        (tally,) = self.stages.produce(lambda _: sampler, first, "splitting", lambda _, t: t.tail_toys > 0)
        checks, plain_toys = weight_checks(self.goal.checked(tally)), tally.units * chains * CHAIN_LENGTH
        return self._measured(tally, "splitting", reason, checks=checks, plain_toys=plain_toys)

    def _explore(self, target: Target[Any], given: Mixture | None, depth: float) -> Explored | None:
        exploration = Exploration(target, given, depth, self.stages.left * target.statistic.evaluations)
        found = exploration.run(self.runner.rng())
        self.explored += exploration.evaluations
        return found

    def _is_final(self, found: Measurement) -> bool:
        too_few = self.goal.toys is not None and self.goal.toys < _FEWEST_JUDGED_TOYS
        exhausted = found.tally.evaluations >= self.stages.left
        return not failed(found.checks) or found.tally.audit > AUDIT_LIMIT or too_few or exhausted

    def _importance(self, proposal: Proposal) -> Measurement:
        goal, stages = self.goal, self.stages
        while True:
            sampler, pilot = self._sampler(proposal), None
            if self.target.ensemble.steering == "counts" and len(sampler.mixture.rung_starts) > 1:
                explored = self._explore(
                    self.target, sampler.mixture, depth_of(self.target.ensemble, sampler.mixture)
                )
                can_split = goal.method == "auto" and not goal.toys and stages.left > _SPLITTING_WORK
                if explored and explored.missed > _MOSTLY_MISSED and can_split:
                    return self._unguided("the design points missed nearly all of the tail")
                sampler = replace(sampler, mixture=explored.mixture) if explored else sampler
            if proposal.pilot_toys:
                (pilot,) = stages.pilot(
                    replace(sampler, target=replace(self.target, audited=False)), proposal.pilot_toys
                )
                if goal.method == "auto" and proposal.is_quick and _is_in_the_bulk(pilot):
                    p = min(pilot.probability()[0], 1)
                    return self._plain(f"a pilot found p near {p:.1g}, where weights gain nothing")
                if (tuned := proposal.tuned(sampler, pilot)) is None:
                    proposal.repair(self.target, pilot)
                    continue
                sampler = tuned
            found = self._weighted(proposal, sampler, proposal.first_toys(pilot, stages.precision))
            if self._is_final(found):
                return found
            repaired = proposal.repair(self.target, found.tally)
            if not repaired and goal.method != "auto":
                return found
            failure = f"importance sampling failed its check of {', '.join(failed(found.checks))}"
            logger.info("%s", failure)
            stages.spent += found.tally.evaluations
            if not repaired:
                return self._unguided(failure)

    def _sampler(self, proposal: Proposal) -> Importance:
        before = proposal.evaluations
        try:
            return proposal.sampler(
                self.target, self.runner, toys=self.goal.toys, evaluations=self.stages.left
            )
        finally:
            self.stages.spent += proposal.evaluations - before

    def _weighted(self, proposal: Proposal, sampler: Importance, draws: float) -> Measurement:
        def goes_on(_: int, tally: Tally) -> bool:
            return self.goal.checked(tally).variance_per_unit <= proposal.worst_variance

        first, mixture = self.stages.first(draws * self.target.toys_per_draw), sampler.mixture
        (tally,) = self.stages.produce(lambda _: sampler, first, "weighted toys", goes_on)
        checked = self.goal.checked(tally)
        found = self._measured(tally, "importance", proposal.reason, scale_error=sampler.scale_error)
        found = replace(found, checks=weight_checks(checked) | proposal.checks(sampler, checked))
        if len(mixture.rung_starts) == 1:
            return replace(found, coverage="tail", plain_toys=0.0)
        return replace(found, plain_toys=0.0 if sampler.thinning else tally.units * float(mixture.shares[0]))


def _is_in_the_bulk(pilot: Tally) -> bool:
    """Whether plain toys would have less variance than these weighted ones."""
    p = pilot.probability()[0]
    return pilot.effective_toys > 5 and (p > 0.5 or pilot.variance_per_unit * p > 0.7 * (1 - p))
