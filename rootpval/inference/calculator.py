"""The only loop that draws toys: pilot, choice of sampler, stages, checks, repair, audit and budget."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rootpval.errors import InputError
from rootpval.inference.options import Toys
from rootpval.inference.sampler_choice import (
    ENOUGH_HITS,
    SamplerChoice,
    measured,
    plain_suffices,
    plain_tallies,
)
from rootpval.inference.stages import Goal, Stages
from rootpval.parallel.runner import Runner
from rootpval.proposals import gradients
from rootpval.proposals.base import Proposal
from rootpval.proposals.learnt import LearntProposal
from rootpval.proposals.tilted import DesignPointProposal
from rootpval.toys.checks import Checks, check, failed, worst
from rootpval.toys.measurement import Measurement, ToyWork
from rootpval.toys.tally import Keep, Tally
from rootpval.toys.target import Target
from rootpval.toys.tuning import AUDIT_LIMIT

logger = logging.getLogger(__name__)

# What one of many measurements gets when the work limit is nearly reached.
_FEWEST_SHARED_TOYS = 100

# A target, its proposal, and the fitter.
_Task = tuple[Target[Any], Proposal | None, str]


class ToyCalculator:
    """Measures targets, and counts the work. Once an audit has failed, all later toys go through Minuit.

    Attributes
    ----------
    goal
        What the options ask for.
    work, methods, checks
        Of all that was measured so far. Of the checks, only the worst audit is kept.
    """

    def __init__(self, options: Toys, runner: Runner) -> None:
        self.options, self.runner, self.fitter = options, runner, options.fitter
        self.goal = Goal(options.precision, options.toys, options.sampler, options.max_evaluations)
        self.work, self.methods = ToyWork(), set[str]()
        self.checks: Checks = {}

    def measure(
        self, target: Target[Any], goal: Goal | None = None, proposal: Proposal | None = None
    ) -> Measurement:
        """`proposal` takes the place of the target's own."""
        target, goal = self._fitted(target), goal or self.goal
        chosen = proposal or propose(target, goal.edge_precision)
        found = self._audited(target, SamplerChoice(target, goal, self.runner).run(chosen))
        if "audit" not in failed(found.checks):
            self.work += found.work
            self.methods.add(found.method)
            self.checks = worst([self.checks, {k: c for k, c in found.checks.items() if k == "audit"}])
            return found
        logger.warning(
            "The audit of the fast fits gave %.3g, so all toys now go through Minuit.", found.tally.audit
        )
        self.fitter, wasted = "minuit", ToyWork(evaluations=found.work.evaluations)
        again = self.measure(target, goal, proposal)
        self.work += wasted
        return replace(again, work=again.work + wasted)

    def measure_all(
        self, targets: Sequence[Target[Any]], goal: Goal, proposals: Sequence[Proposal | None]
    ) -> list[Measurement | Exception]:
        """Targets with one ensemble share its plain toys. Those that need weighted ones go to the workers.

        All keep the values of the shared toys. A target whose statistic refuses them gets its InputError.
        `work` gains only the toys here, shared ones counted once.
        """
        shared = [self._fitted(target) for target in targets]
        stages = Stages(shared, goal, self.runner)
        served = plain_suffices(
            stages, [given or propose(t) for given, t in zip(proposals, shared, strict=True)]
        )
        tallies = plain_tallies(stages, served, "shared toys")
        reason = "the toys are shared by the points with this null" if len(targets) > 1 else ENOUGH_HITS
        found: dict[int, Measurement | Exception] = {}
        own: dict[int, _Task] = {}
        for i, (target, tally) in enumerate(zip(shared, tallies, strict=True)):
            plain = self._audited(target, measured(target, tally, "plain", reason, stages.spent[i]))
            found[i] = InputError(tally.refusal) if tally.refusal else plain
            if not tally.refusal and (not served[i] or failed(plain.checks)):
                own[i] = (targets[i], proposals[i], "minuit" if failed(plain.checks) else self.fitter)
        self.work += ToyWork(toys=max(tally.toys for tally in tallies))
        alone = partial(_measure_alone, self.options, replace(goal, least_toys=0))
        for i, one in zip(own, self.runner.map(alone, own.values(), Measurement, "own toys"), strict=True):
            found[i] = one
            if isinstance(one, Measurement):
                self.work += ToyWork(toys=one.work.toys)
                work = one.work + ToyWork(evaluations=int(stages.spent[i]) + tallies[i].evaluations)
                found[i] = replace(one, tally=replace(one.tally, values=tallies[i].values), work=work)
        return list(found.values())

    def sample(self, target: Target[Any], toys: float) -> Tally:
        """Independent plain toys, of which only the signed values are kept."""
        size = max(int(min(toys, max(self.left(target) / 2, _FEWEST_SHARED_TOYS))), 2)
        bare = replace(target, threshold=None, edges=np.zeros(1), toys_per_draw=1, keep=Keep(0, size))
        return self.measure(bare, Goal(toys=size, method="plain")).tally

    def left(self, target: Target[Any]) -> float:
        """Evaluations that remain if the work limit is for all measurements together."""
        if self.goal.toys and not self.goal.evaluations:
            return math.inf  # As in a run, the toys that were asked for are drawn.
        return self.goal.work_limit(target.statistic) - self.work.evaluations

    def share(self, target: Target[Any], precision: float, most: float = math.inf) -> Goal:
        """The goal of one of many measurements. A hopeless one must leave work for the others."""
        most = max(min(most, self.left(target) / 2), _FEWEST_SHARED_TOYS)
        return replace(self.goal, precision=precision, evaluations=most)

    def keys(self) -> dict[str, Any]:
        """Those of a result that tell of the work."""
        return vars(self.work) | {"seed": self.runner.seed, "seeds": [self.runner.seed]}

    def inversion_keys(self) -> dict[str, Any]:
        return self.keys() | {"methods": sorted(self.methods), "fitter": self.fitter, "checks": self.checks}

    def _fitted(self, target: Target[Any]) -> Target[Any]:
        return target.through_minuit() if self.fitter == "minuit" and target.statistic.fits else target

    def _audited(self, target: Target[Any], found: Measurement) -> Measurement:
        if not target.statistic.fits:
            return found
        audit = {"audit": check(found.tally.audit, AUDIT_LIMIT)} if target.audited else {}
        return replace(found, checks=found.checks | audit, fitter=self.fitter)


def propose(target: Target[Any], edge_precision: float | None = None) -> Proposal | None:
    """The way to aim weighted toys at this tail, if there is one."""
    if target.ensemble.steering == "parameters":
        return LearntProposal()
    guided = target.ensemble.steering and gradients.is_guided(target)
    return DesignPointProposal(edge_precision) if guided else None


def _measure_alone(options: Toys, goal: Goal, task: _Task, runner: Runner) -> Measurement:
    target, proposal, fitter = task
    return ToyCalculator(options.overridden({"fitter": fitter}), runner).measure(target, goal, proposal)
