"""The likeliest ways for a toy of the null to reach the threshold.

Among all Asimov data on which the statistic equals the threshold, an anchor is locally the least
surprising. There the logarithm of counts over means, and the shift of the normals, are proportional to
the statistic's gradient. Iterating on that condition (Hasofer and Lind; Rackwitz and Fiessler) also
matches the anchor to the null: a null fit to it returns the null point wherever that is possible.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rootpval.arrays import Flags, Floats, Integers
from rootpval.model.ensemble import Ensemble
from rootpval.model.experiments import Experiments
from rootpval.solve import solve_increasing

_STEEPEST_TILT = 600.0
_SETTLED = 0.1  # standard deviations
_LONGEST_SHIFT = 3.0


@dataclass(frozen=True)
class Anchors:
    """A row for each anchor.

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
    def of(ensemble: Ensemble, tilts: Floats, shifts: Floats, reached: Flags | bool = True) -> "Anchors":
        base = np.broadcast_to(ensemble.truth(shifts).means, tilts.shape)
        return Anchors(
            tilts, shifts, base, ensemble.tilted(base, tilts), np.broadcast_to(reached, len(tilts))
        )

    @staticmethod
    def joined(parts: Sequence["Anchors"]) -> "Anchors":
        return Anchors(
            *(np.concatenate(arrays) for arrays in zip(*(vars(p).values() for p in parts), strict=True))
        )

    def take(self, rows: Integers | Flags) -> "Anchors":
        return Anchors(*(array[rows] for array in vars(self).values()))

    @property
    def surprise(self) -> Floats:
        """The Kullback-Leibler divergence from the null, about z^2 / 2."""
        return divergence(self.base, self.means, self.shifts)

    @property
    def vectors(self) -> Floats:
        """Coordinates in which distances are standard deviations."""
        return np.hstack([2 * np.sqrt(self.means), self.shifts])


def divergence(base: Floats, means: Floats, shifts: Floats) -> Floats:
    terms = means * log_ratio(means, base) - means + base
    total: Floats = np.maximum(terms.sum(axis=-1), 0) + (shifts**2).sum(axis=-1) / 2
    return total


def log_ratio(first: Floats, second: Floats) -> Floats:
    """Finite, and zero where `second` is."""
    ratio = np.log(np.maximum(first, 1e-300)) - np.log(np.maximum(second, 1e-300))
    return np.where(second > 0, np.clip(ratio, -_STEEPEST_TILT, _STEEPEST_TILT), 0)


# From Asimov data to the gradient by counts and by auxiliary measurements, the rise of the statistic
# that is still needed, and whether it has arrived. The second argument says which anchors they are.
Linearise = Callable[[Experiments, Integers], tuple[Floats, Floats, Floats, Flags]]


def settle(ensemble: Ensemble, linearise: Linearise, tilts: Floats) -> Anchors:
    """The anchors to which these tilts lead."""
    shifts, floors = np.zeros((len(tilts), ensemble.normals)), np.full_like(tilts, -np.inf)
    return _settled(ensemble, linearise, tilts.copy(), shifts, floors, np.arange(len(tilts)))


def softened(ensemble: Ensemble, linearise: Linearise, anchors: Anchors) -> Anchors:
    """The anchors, and others that leave a few events in the bins which they nearly empty.

    With few events the edge of the tail is so curved that such toys hold much of it.
    """
    emptied, found = anchors.tilts < -1, [anchors]
    before, after = ((means * emptied).sum(axis=1) for means in (anchors.base, anchors.means))
    for fewer, events in ((0.2, 1), (1.5, 3)):
        if (rows := np.flatnonzero((before > fewer) & (after < 0.7 * events) & anchors.reached)).size:
            floors = np.where(emptied, np.log(events / np.maximum(before, events))[:, None], -np.inf)
            tilts = np.maximum(anchors.tilts, floors)
            again = _settled(ensemble, linearise, tilts, anchors.shifts.copy(), floors, rows)
            found.append(again.take(again.reached))
    return Anchors.joined(found)


def _settled(
    ensemble: Ensemble, linearise: Linearise, tilts: Floats, shifts: Floats, floors: Floats, active: Integers
) -> Anchors:
    """Move the `active` rows of `tilts` and `shifts` in place."""
    strengths, reached = np.full(len(tilts), np.nan), np.zeros(len(tilts), dtype=bool)
    with np.errstate(all="ignore"):
        for iteration in range(30 if len(ensemble.priors) else 10):
            old = Anchors.of(ensemble, tilts[active], shifts[active])
            asimov = ensemble.experiments(np.where(old.means > 1e-100, old.means, 0), None, old.shifts)
            by_counts, by_scores, rise, reached[active] = linearise(asimov, active)
            new_tilts, new_shifts, strengths[active] = _step(
                ensemble, old, by_counts, by_scores, rise, strengths[active], floors[active]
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
            new = Anchors.of(ensemble, old.tilts + share * (new_tilts - old.tilts), moved)
            distance = np.sqrt(((new.vectors - old.vectors) ** 2).sum(axis=1))
            usable = valid & np.isfinite(distance)
            tilts[active[usable]], shifts[active[usable]] = new.tilts[usable], new.shifts[usable]
            if not (active := active[usable & (distance > _SETTLED * share[:, 0])]).size:
                break
        return Anchors.of(ensemble, tilts, shifts, reached)


def _step(
    ensemble: Ensemble,
    old: Anchors,
    by_counts: Floats,
    by_scores: Floats,
    rise: Floats,
    last: Floats,
    floors: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Tilts and shifts along the gradient, at the strength that takes the linearised statistic to its aim."""
    by_counts = np.where(old.base > 0, by_counts, 0)
    for where, _ in ensemble.totals:  # A constant changes nothing here, but could underflow.
        by_counts[:, where] -= np.average(
            by_counts[:, where], axis=1, weights=old.means[:, where], keepdims=True
        )
    by_normals = direction = by_scores if ensemble.redraws_constraints else np.zeros_like(old.shifts)
    if len(ensemble.priors):
        factors = np.where(old.base > 0, old.means / old.base, 1)
        pull = np.where(np.isfinite(last)[:, None], (factors - 1) / last[:, None], by_counts)
        by_normals, direction = _responses(ensemble, old, np.array([by_counts * factors, pull]))
    # Emptied bins would give the rare toy with an event there a huge weight, so a twentieth of one stays.
    lowered = (old.base * (by_counts < 0)).sum(axis=1, keepdims=True)
    lowest = np.maximum(np.log(0.05 / np.maximum(lowered, 1)), floors)
    stiffness = np.maximum((by_normals * direction).sum(axis=1), 0)

    def tilts(strengths: Floats) -> Floats:
        return np.asarray(np.clip(strengths[:, None] * by_counts, lowest, _STEEPEST_TILT))

    def gain(strengths: Floats) -> Floats:
        counted: Floats = (by_counts * (ensemble.tilted(old.base, tilts(strengths)) - old.base)).sum(axis=1)
        return np.asarray(counted + strengths * stiffness)

    wanted = rise + (by_counts * (old.means - old.base)).sum(axis=1) + (by_normals * old.shifts).sum(axis=1)
    most = _STEEPEST_TILT / np.maximum(np.abs(by_counts).max(axis=1), 1e-6)
    strengths = solve_increasing(gain, np.maximum(wanted, 1e-9), np.where(last > 0, last, 0.5), most, 1e-3)
    return tilts(strengths), strengths[:, None] * direction, strengths


def _responses(ensemble: Ensemble, anchors: Anchors, weights: Floats) -> Floats:
    """Derivatives by the normals of sums of the null's means, with `weights` (sums, anchors, counts)."""
    step, responses = 1e-3, np.empty((len(weights), *anchors.shifts.shape))
    for i in range(ensemble.normals):
        moved = anchors.shifts.copy()
        towards = np.where(moved[:, i] > 0, -step, step)
        moved[:, i] += towards
        truth = ensemble.truth(moved)
        responses[:, :, i] = (weights * (truth.means - anchors.base)).sum(axis=2) / towards * truth.valid
    return responses
