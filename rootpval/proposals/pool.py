"""The components that an exploration has tried, and the toys of theirs that reached the tail.

Shares come in this order: the given mixture as a whole, each tilt born since, and each level of each sum.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats, Integers
from rootpval.proposals.design_points import DesignPoints
from rootpval.toys.extended import Extended, Outcomes
from rootpval.toys.importance import Mixture, posterior
from rootpval.toys.sums import ConditionedSum, Strata
from rootpval.toys.tilts import Tilts

_SHARE_STEPS = 25
# Of the shares, this much stays with what was drawn before, in case the toys so far mislead.
_KEPT_SHARE = 0.12
_RATIOS_IN_MEMORY = 1_000_000


class Pool:
    """Grows from round to round.

    Attributes
    ----------
    tilted
        How many shares there are before those of the sums.
    toys, fits
        Those in the tail, and what the statistic stores beside each.
    ratios, log_weights
        Their ln(L_component / L_null) for each share, and their weights, which sum to an estimate of p.
    """

    toys: Outcomes

    def __init__(self, given: Mixture, strata: Strata, sums: Sequence[ConditionedSum]) -> None:
        tilts: Tilts = given.components  # type: ignore[assignment]
        self.given, self.components, self.tilted = given, Extended(tilts, strata, sums), 1
        self.fits: list[Floats] = []
        self._drawn = np.zeros(1 + sum(len(conditioned.levels) for conditioned in sums))

    def spread(self, shares: Floats) -> Floats:
        """With one for each of the components."""
        return np.append(shares[0] * self.given.shares, shares[1:])

    def choose(self, rng: np.random.Generator, shares: Floats, toys: int) -> Integers:
        """Components for a round, by systematic sampling, so that none is left out by chance."""
        self._drawn += toys * shares
        return np.searchsorted(np.cumsum(self.spread(shares))[:-1], (np.arange(toys) + rng.random()) / toys)

    def keep(self, toys: Outcomes, fits: Floats) -> None:
        self.toys = self.toys + toys if self.fits else toys
        self.fits.append(fits)
        self.ratios = self.log_ratios(self.toys)
        # Each toy is weighed against the mixture of all the rounds, so the early ones do not stay heavy.
        self.log_weights = posterior(self.ratios, self._drawn)[0]

    def log_ratios(self, toys: Outcomes) -> Floats:
        parts, size = [np.empty((0, len(self._drawn)))], len(self.given.shares)
        for first in range(0, len(toys.counts), step := max(1, _RATIOS_IN_MEMORY // size)):
            ratios = self.components.log_ratios(toys.take(slice(first, first + step)))
            given = -posterior(ratios[:, :size], self.given.shares)[0]
            parts.append(np.column_stack([given, ratios[:, size:]]))
        return np.vstack(parts)

    def best_shares(self) -> Floats:
        """Those with the least mean square weight on the toys so far."""
        peaks = self.ratios.max(axis=1)
        densities, worth = np.exp(self.ratios - peaks[:, None]), special.softmax(self.log_weights - peaks)
        shares = np.full(len(self._drawn), 1 / len(self._drawn))
        for _ in range(_SHARE_STEPS):
            mixed = np.einsum("tk,k->t", densities, shares)
            shares = shares * np.sqrt(np.einsum("tk,t->k", densities, worth / mixed**2)) + 1e-100
            shares /= shares.sum()
        return np.asarray((1 - _KEPT_SHARE) * shares + _KEPT_SHARE * self._drawn / self._drawn.sum())

    def add(self, shares: Floats, new: DesignPoints, share: float) -> Floats:
        """Take these tilts in, and return the shares with about `share` more for them."""
        tilts, size = self.components.tilts, len(new.tilts)
        every = np.vstack([tilts.tilts, new.tilts]), np.vstack([tilts.shifts, new.shifts])
        self.components.tilts = Tilts(tilts.ensemble, *every)
        self._drawn = np.insert(self._drawn, self.tilted, np.zeros(size))
        shares = np.insert(shares, self.tilted, np.full(size, share / max(size, 1)))
        self.tilted += size
        return np.asarray(shares / shares.sum())

    def ladder(self, shares: Floats) -> Floats:
        """Each sum's share, spread over its levels up to the best one. They carry the way up to the tail."""
        ladder, first = np.zeros(len(shares)), self.tilted
        for conditioned in self.components.sums:
            own = slice(first, first + len(conditioned.levels))
            lower = conditioned.depths <= conditioned.depths[shares[own].argmax()]
            ladder[own], first = shares[own].sum() * lower / lower.sum(), own.stop
        return ladder
