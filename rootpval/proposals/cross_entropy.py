"""A ladder of mixtures from the null to the tail of a user's experiment, by the cross-entropy method.

Each rung holds departures of one height. Pilot toys show which of them give the highest values of the
statistic; those get the larger shares and have offspring. Every axis is on every rung whatever its record,
so a part of the tail that matters only far out is not lost on the way.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.parallel.runner import Runner
from rootpval.proposals.base import OutOfReachError
from rootpval.proposals.directions import Directions, Probe, Probed
from rootpval.toys.importance import Mixture, posterior
from rootpval.toys.tally import log_tails
from rootpval.toys.target import Target
from rootpval.toys.tuning import DEEPEST, RUNG_SPACING
from rootpval.toys.user_ensemble import Points, UserComponents, UserEnsemble

_STALLED_RUNGS = 5
_ELITE = 0.25
_EVEN_SHARE = 0.25
_NULL_SHARE = 0.2
_TAIL_SHARE = 0.35
_RATIOS_AT_ONCE = 10_000_000


@dataclass(frozen=True)
class _Rung:
    departures: Floats
    shares: Floats
    level: float


def _tempered(log_weights: Floats) -> Floats:
    """Weights that sum to one, with the largest few cut down so that no single toy decides."""
    cap = np.sort(log_weights)[-math.ceil(math.sqrt(len(log_weights)) / 2)]
    weights: Floats = np.exp(np.minimum(log_weights - cap, 0))
    return weights / float(weights.sum())


class CrossEntropy:
    """Finds the ladder for the target's tail, within `limit` evaluations of the statistic."""

    def __init__(self, target: Target[UserEnsemble], runner: Runner, limit: float) -> None:
        self.target, self.threshold, self.limit = target, target.binning.tail, limit
        self.directions = Directions(target, runner)
        self.rng = runner.rng()
        self.evaluations = 0

    def ladder(self) -> Mixture:
        if not len(self.directions.axes):
            raise OutOfReachError("no parameter can move away from the null")
        rungs: list[_Rung] = []
        # One rung past the first to reach the threshold finds the parts that lie a little further out.
        while len(rungs) < 2 or rungs[-2].level < self.threshold:
            stalled = len(rungs) > _STALLED_RUNGS and rungs[-1].level <= rungs[-1 - _STALLED_RUNGS].level
            if stalled or (len(rungs) - 1) * RUNG_SPACING > DEEPEST:
                raise OutOfReachError("no values of the parameters brought toys to the observed value")
            rungs.append(self._rung(len(rungs) + 1, rungs[-1] if rungs else None))
        ensemble, centre = self.target.ensemble, self.target.ensemble.centre
        moved = self.directions.points(np.vstack([rung.departures for rung in rungs]))
        self.points = Points(np.vstack([centre.theta, moved.theta]), np.vstack([centre.shifts, moved.shifts]))
        shares = np.concatenate([rung.shares for rung in rungs]) * (1 - _NULL_SHARE) / len(rungs)
        starts = np.cumsum([0, 1, *(len(rung.shares) for rung in rungs[:-1])])
        ladder = Mixture(UserComponents(ensemble, self.points), np.append(_NULL_SHARE, shares), starts, 0)
        return self.balanced(ladder, 2000)

    def balanced(self, ladder: Mixture, toys: int) -> Mixture:
        """With shares that give each decade of the distribution as many toys, and the tail more."""
        toys = max(toys, 12 * len(ladder.shares))
        chunks = math.ceil(toys * len(ladder.shares) / _RATIOS_AT_ONCE)
        size = math.ceil(toys / chunks)
        found = np.zeros(len(ladder.shares))
        for _ in range(chunks):
            _, pilot = self._pilot(self.points, ladder.shares, size)
            log_weights, parts = posterior(pilot.log_ratios, ladder.shares)
            relative = log_weights - log_tails(pilot.y, log_weights, np.minimum(pilot.y, self.threshold))
            inside = pilot.y >= self.threshold
            for chosen, share in ((inside, _TAIL_SHARE), (~inside, 1 - _TAIL_SHARE)):
                if chosen.any():
                    found += share * np.einsum("t,tk->k", _tempered(relative[chosen]), parts[chosen])
        shares = 0.6 * found[1:] / found[1:].sum() + 0.4 * ladder.shares[1:] / ladder.shares[1:].sum()
        return replace(ladder, shares=np.append(_NULL_SHARE, (1 - _NULL_SHARE) * shares))

    def _pilot(self, points: Points, shares: Floats, toys: int) -> tuple[Integers, Probed]:
        if self.evaluations + toys > self.limit:
            raise OutOfReachError("the search for a proposal met the work limit")
        self.evaluations += toys
        # Systematic sampling, so that no component is left out by chance.
        owners = np.searchsorted(np.cumsum(shares)[:-1], (np.arange(toys) + self.rng.random()) / toys)
        return owners, self.directions.run(Probe(points, owners, compare=True, evaluate=True))

    def _rung(self, number: int, below: _Rung | None) -> _Rung:
        directions, height = self.directions, number * RUNG_SPACING
        can_mix = directions.strengths.sum() > 1
        if below is not None:
            directions.axes = directions.scaled(directions.axes, number / (number - 1))
        axes = departures = directions.axes_at(height)
        shares = np.zeros(len(axes))
        if below is not None and can_mix:
            good = _successful(below.shares)
            grown = directions.scaled(below.departures[good], number / (number - 1))
            heirs = directions.stretched(grown, height)
            departures, shares = self._distinct([heirs, axes], below.shares[good])
        for generation in range(3 if can_mix else 2):
            shares = 0.5 * shares / max(shares.sum(), 1e-300) + 0.5 / len(shares)
            shares /= shares.sum()
            owners, pilot = self._pilot(directions.points(departures), shares, max(200, 10 * len(shares)))
            level = float(np.quantile(pilot.y, 1 - _ELITE, method="lower"))
            # Where many toys tie at the level, only those above it show the way.
            elite = pilot.y > level if (pilot.y > level).sum() > 4 else pilot.y >= level
            log_weights, parts = posterior(pilot.log_ratios[elite], shares)
            credit = _tempered(log_weights)[:, None] * parts
            shares = credit.sum(axis=0)
            if can_mix and generation < 2:
                good = _successful(shares)
                parents = departures[good]
                if pilot.normals.size:
                    shifts = _prior_steps(departures, good, credit, owners[elite], pilot.normals[elite])
                    parents[:, -shifts.shape[1] :] += shifts
                    parents = directions.stretched(parents, height)
                crossed = directions.stretched(self._crossed(departures, shares), height)
                departures, shares = self._distinct([parents, axes, crossed], shares[good])
        return _Rung(departures, (1 - _EVEN_SHARE) * shares + _EVEN_SHARE / len(shares), level)

    def _distinct(self, groups: list[Floats], first_shares: Floats) -> tuple[Floats, Floats]:
        """Earlier departures stand in for later ones that resemble them. Only the first group has shares."""
        departures = np.vstack(groups)
        kept, which = np.unique(self.directions.cover(departures), return_inverse=True)
        shares = np.bincount(which[: len(first_shares)], first_shares, len(kept))
        return departures[kept], shares.astype(float)

    def _crossed(self, departures: Floats, shares: Floats) -> Floats:
        """Good departures, each turned some way towards another."""
        shares = shares / shares.sum()
        size = int(np.clip(0.5 / np.square(shares).sum(), 24, 200))
        first = departures[self.rng.choice(len(shares), size, p=shares)]
        second = departures[self.rng.choice(len(shares), size, p=(shares + 1 / len(shares)) / 2)]
        angles = self.rng.uniform(0.1, 0.9, (size, 1))
        return np.where(self.directions.strengths, np.cos(angles) * first + np.sin(angles) * second, first)


def _successful(shares: Floats) -> Integers:
    """Those with at least half an even share, the best first."""
    return np.argsort(-shares, kind="stable")[: (shares * len(shares) >= 0.5).sum()]


def _prior_steps(
    departures: Floats, good: Integers, credit: Floats, owners: Integers, normals: Floats
) -> Floats:
    """How far the priors in the best toys lie from each good departure's: in all of them, and in its own."""
    priors = normals.shape[1]
    common = np.einsum("t,ti->i", credit.sum(axis=1), normals - departures[owners, -priors:])
    weights = credit[:, good] / credit[:, good].sum(axis=0)
    own = np.einsum("tk,ti->ki", weights, normals) - departures[good, -priors:] - common
    # Shrunk as by James and Stein, since few toys belong to each.
    noise = (priors + 2) * np.square(weights).sum(axis=0)
    steps: Floats = common + own * np.maximum(1 - noise / (np.square(own).sum(axis=1) + 1e-9), 0)[:, None]
    return steps
