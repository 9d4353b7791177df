"""The likeliest ways for a toy of the null to reach the threshold.

Among all Asimov data on which the statistic equals the threshold, a design point is locally the least
surprising. There the logarithm of counts over means, and the shift of the normals, are proportional to
the statistic's gradient. Iterating on that condition (Hasofer and Lind; Rackwitz and Fiessler) also
matches the design point to the null: a null fit to it returns the null point wherever that is possible.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval._util.solve import solve_increasing
from rootpval.model.experiments import Experiments
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.tuning import STEEPEST_TILT

_SETTLED = 0.1  # standard deviations
_LONGEST_SHIFT = 3.0


@dataclass(frozen=True)
class DesignPoints:
    """A row for each design point.

    Attributes
    ----------
    base, means
        The null's expected counts at the shifted normals, and the tilted ones.
    reached
        Whether the statistic gets to the threshold there.
    """

    tilts: Floats
    shifts: Floats
    base: Floats
    means: Floats
    reached: Flags

    @staticmethod
    def of(ensemble: Ensemble, tilts: Floats, shifts: Floats, reached: Flags | bool = True) -> "DesignPoints":
        base = np.broadcast_to(ensemble.truth(shifts).means, tilts.shape)
        reached = np.broadcast_to(reached, len(tilts))
        return DesignPoints(tilts, shifts, base, ensemble.tilted(base, tilts), reached)

    @staticmethod
    def joined(parts: Sequence["DesignPoints"]) -> "DesignPoints":
        return DesignPoints(
            *(np.concatenate(arrays) for arrays in zip(*(vars(p).values() for p in parts), strict=True))
        )

    def take(self, rows: Integers | Flags) -> "DesignPoints":
        return DesignPoints(*(array[rows] for array in vars(self).values()))

    @property
    def divergence(self) -> Floats:
        """The Kullback-Leibler divergence from the null, about z^2 / 2."""
        return kl_divergence(self.base, self.means, self.shifts)

    @property
    def vectors(self) -> Floats:
        """Coordinates in which distances are standard deviations."""
        return np.hstack([2 * np.sqrt(self.means), self.shifts])


def kl_divergence(base: Floats, means: Floats, shifts: Floats) -> Floats:
    terms = means * log_ratio(means, base) - means + base
    total: Floats = np.maximum(terms.sum(axis=-1), 0) + (shifts**2).sum(axis=-1) / 2
    return total


def log_ratio(first: Floats, second: Floats) -> Floats:
    """Finite, and zero where `second` is."""
    ratio = np.log(np.maximum(first, 1e-300)) - np.log(np.maximum(second, 1e-300))
    return np.where(second > 0, np.clip(ratio, -STEEPEST_TILT, STEEPEST_TILT), 0)


# From Asimov data to the gradient by counts and by auxiliary measurements, the rise of the statistic
# that is still needed, and whether it has arrived. The second argument says which design points they are.
Linearise = Callable[[Experiments, Integers], tuple[Floats, Floats, Floats, Flags]]


def settle(
    ensemble: Ensemble,
    linearise: Linearise,
    tilts: Floats,
    shifts: Floats | None = None,
    origins: Integers | None = None,
) -> DesignPoints:
    """The design points to which these tilts and shifts lead.

    `linearise` knows the rows by their `origins`.
    """
    tilts, active = tilts.copy(), np.arange(len(tilts))
    shifts = np.zeros((len(tilts), ensemble.normals)) if shifts is None else shifts.copy()
    origins = active if origins is None else origins
    multipliers, reached = np.full(len(tilts), np.nan), np.zeros(len(tilts), dtype=bool)
    with np.errstate(all="ignore"):
        for iteration in range(30 if len(ensemble.priors) else 10):
            old = DesignPoints.of(ensemble, tilts[active], shifts[active])
            by_counts, by_globals, rise, reached[active] = linearise(
                asimov_data(ensemble, old), origins[active]
            )
            new_tilts, new_shifts, multipliers[active] = _step(
                ensemble, old, by_counts, by_globals, rise, multipliers[active]
            )
            # Half steps end the oscillation that a curved boundary causes.
            share = np.full((len(active), 1), 1.0 if iteration < 4 else 0.5)
            if len(ensemble.priors):
                share /= np.maximum(
                    np.abs(new_shifts - old.shifts).max(axis=1, keepdims=True) / _LONGEST_SHIFT, 1
                )
            for _ in range(8):
                moved = old.shifts + share * (new_shifts - old.shifts)
                if (valid := ensemble.truth(moved).valid).all():
                    break
                share[~valid] /= 3
            new = DesignPoints.of(ensemble, old.tilts + share * (new_tilts - old.tilts), moved)
            distance = np.sqrt(((new.vectors - old.vectors) ** 2).sum(axis=1))
            usable = valid & np.isfinite(distance)
            tilts[active[usable]], shifts[active[usable]] = new.tilts[usable], new.shifts[usable]
            if not (active := active[usable & (distance > _SETTLED * share[:, 0])]).size:
                break
        else:
            # These were still on the move, so where they were before says nothing.
            reached[active] = linearise(
                asimov_data(ensemble, DesignPoints.of(ensemble, tilts[active], shifts[active])),
                origins[active],
            )[3]
        return DesignPoints.of(ensemble, tilts, shifts, reached)


def asimov_data(ensemble: Ensemble, design: DesignPoints) -> Experiments:
    return ensemble.experiments(np.where(design.means > 1e-100, design.means, 0), None, design.shifts)


def _step(
    ensemble: Ensemble,
    old: DesignPoints,
    by_counts: Floats,
    by_globals: Floats,
    rise: Floats,
    last: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Tilts and shifts along the gradient, at the strength that takes the linearised statistic to its aim."""
    by_counts = np.where(old.base > 0, by_counts, 0)
    for where, _ in ensemble.totals:  # A constant changes nothing here, but could underflow.
        by_counts[:, where] -= np.average(
            by_counts[:, where], axis=1, weights=old.means[:, where], keepdims=True
        )
    by_normals = direction = by_globals if ensemble.redraws_constraints else np.zeros_like(old.shifts)
    if len(ensemble.priors):
        factors = np.where(old.base > 0, old.means / old.base, 1)
        pull = np.where(np.isfinite(last)[:, None], (factors - 1) / last[:, None], by_counts)
        by_normals, direction = _responses(ensemble, old, np.array([by_counts * factors, pull]))
    # Emptied bins would give the rare toy with an event there a huge weight, so a twentieth of one stays.
    lowered = (old.base * (by_counts < 0)).sum(axis=1, keepdims=True)
    lowest = np.broadcast_to(np.log(0.05 / np.maximum(lowered, 1)), by_counts.shape)
    stiffness = np.maximum((by_normals * direction).sum(axis=1), 0)

    def tilts(multipliers: Floats) -> Floats:
        wanted = np.minimum(multipliers[:, None] * by_counts, STEEPEST_TILT)
        # Twice, since the first pass changes which bins are held.
        for where, events in (*ensemble.totals, *ensemble.totals):
            # Scaling to a fixed total afterwards would take the spared bins below their floors.
            held, base = wanted[:, where] < lowest[:, where], old.base[:, where]
            means = base * np.exp(np.maximum(wanted[:, where], lowest[:, where]))
            room = np.maximum(events - (means * held).sum(axis=1), 0.1)
            wanted[:, where] -= np.log((means * ~held).sum(axis=1) / room + 1e-300)[:, None]
        return np.asarray(np.clip(wanted, lowest, STEEPEST_TILT))

    def gain(multipliers: Floats) -> Floats:
        counted: Floats = (by_counts * (ensemble.tilted(old.base, tilts(multipliers)) - old.base)).sum(axis=1)
        return np.asarray(counted + multipliers * stiffness)

    wanted = rise + (by_counts * (old.means - old.base)).sum(axis=1) + (by_normals * old.shifts).sum(axis=1)
    most = STEEPEST_TILT / np.maximum(np.abs(by_counts).max(axis=1), 1e-6)
    multipliers = solve_increasing(gain, np.maximum(wanted, 1e-9), np.where(last > 0, last, 0.5), most, 1e-3)
    return tilts(multipliers), multipliers[:, None] * direction, multipliers


def _responses(ensemble: Ensemble, design: DesignPoints, weights: Floats) -> Floats:
    """Derivatives by the normals of sums of the null's means, with `weights` (sums, points, counts)."""
    count, responses = len(design.shifts), np.empty((len(weights), *design.shifts.shape))
    steps, together = np.where(design.shifts > 0, -1e-3, 1e-3), max(1, ensemble.block_size // count)
    for which in np.split(np.arange(ensemble.normals), range(together, ensemble.normals, together)):
        moved = np.repeat(design.shifts[None], len(which), axis=0)
        moved[np.arange(len(which)), :, which] += steps[:, which].T
        truth = ensemble.truth(moved.reshape(-1, ensemble.normals))
        changes = truth.means.reshape(len(which), count, -1) - design.base
        sums = np.einsum("sac,nac->san", weights, changes * truth.valid.reshape(len(which), count, 1))
        responses[:, :, which] = sums / steps[:, which]
    return responses
