"""The ways in which a user's experiment can depart from the null, found from its density alone.

A departure is a vector with an entry for each parameter and each prior. Parameters that do nothing under
the null, such as a mass, are *searched*: their entry is a place in their range. All other entries are
*strengths*, zero at the null. A departure's height is sqrt(2 KL), its distance in standard deviations.
"""

import math
from dataclasses import dataclass, fields

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.errors import InputError
from rootpval.parallel.runner import Runner
from rootpval.toys.tally import Y
from rootpval.toys.target import Target
from rootpval.toys.user_ensemble import Points, UserEnsemble

_FIRST_PLACES = 16
_MOST_PLACES = 2048
_MOST_STRETCHES = 14
_LARGEST_STRETCH = 30.0
# Radii of a cover in standard deviations. The finer one is used while it needs few points.
_FINE, _COARSE = 0.7, 1.5
_FEW_POINTS = 50


@dataclass(frozen=True)
class Probed:
    """Pilot toys. `log_ratios` has a column for each point, or one for each toy's own point."""

    y: Floats
    log_ratios: Floats
    normals: Floats

    def __add__(self, other: "Probed") -> "Probed":
        return Probed(*(np.concatenate([getattr(p, f.name) for p in (self, other)]) for f in fields(self)))


@dataclass(frozen=True)
class Probe:
    """A toy from each of `points[owners]`, compared with all points or only with its own."""

    points: Points
    owners: Integers
    compare: bool
    evaluate: bool

    def run(self, target: Target[UserEnsemble], rng: np.random.Generator, block: int) -> Probed:
        ensemble = target.ensemble
        own = self.points.take(self.owners[block * ensemble.block_size :][: ensemble.block_size])
        batch = ensemble.draw(rng, own)
        ratios = batch.log_ratios(self.points) if self.compare else batch.own_log_ratios(own)
        y = target.evaluate(batch, 0.0)[0][:, Y] if self.evaluate else np.empty(0)
        return Probed(y, ratios.astype(np.float32), batch.normals)


class Directions:
    """Makes departures, stretches them to a height, and thins them out.

    Attributes
    ----------
    strengths
        Which entries of a departure are strengths.
    axes
        Departures in one strength each, to either side, at places spread over the searched parameters.
    """

    def __init__(self, target: Target[UserEnsemble], runner: Runner) -> None:
        self.target, self.runner = target, runner
        self.ensemble = ensemble = target.ensemble
        parameters, theta = ensemble.spec.parameters, ensemble.theta
        self.low, self.high = np.array([(p.low, p.high) for p in parameters]).reshape(-1, 2).T
        free = np.array([not p.fixed for p in parameters], dtype=bool)
        free[ensemble.priors.parameters] = False
        # A first guess at a small step. Stretching corrects it.
        steps = 1e-3 * np.minimum(np.where(theta == 0, 1, np.abs(theta)), self.high - self.low)
        idle = [i for i in np.flatnonzero(free).tolist() if self._is_idle(i, steps[i])]
        self.searched = np.array(idle, np.int64)
        free[self.searched] = False
        self.strengths = np.append(free, np.ones(len(ensemble.priors), dtype=bool))
        unit = np.diag(np.append(steps, np.ones(len(ensemble.priors))))
        room = np.ones((2, len(unit)), dtype=bool)
        room[:, : len(theta)] = theta < self.high, theta > self.low
        self.axes = np.vstack([unit[self.strengths & room[0]], -unit[self.strengths & room[1]]])
        # Those in a parameter have a family of places each. A prior alone leaves no place to search.
        has_places = self.axes[:, : len(theta)].any(axis=1) & (self.searched.size > 0)
        self._family = np.where(has_places, np.arange(len(self.axes)), -1)
        self.axes[:, self.searched] = self._places(0, 1)
        for family in self._family[self._family >= 0]:
            self._add_places(family, _FIRST_PLACES)

    def run(self, probe: Probe) -> Probed:
        blocks = math.ceil(len(probe.owners) / self.ensemble.block_size)
        return self.runner.run(self.target, probe, blocks, Probed, "pilot")

    def _is_idle(self, index: int, step: float) -> bool:
        ensemble, low, high = self.ensemble, self.low[index], self.high[index]
        batch = ensemble.draw(self.runner.rng(), ensemble.centre.take(np.zeros(8, dtype=np.int64)))
        value, null = ensemble.theta[index], batch.log_densities(ensemble.centre.theta)
        near = [value + step if value + step < high else value - step]
        far = low + (high - low) * np.linspace(0.02, 0.98, 7) if math.isfinite(high - low) else near
        for other in (*near, *far):
            moved = ensemble.centre.theta.copy()
            moved[0, index] = other
            if not np.allclose(batch.log_densities(moved), null, rtol=1e-13, atol=1e-12):
                return False
        # A step of a thousandth can be too small to see, so only a finite range can be judged.
        if not math.isfinite(high - low):
            moved[0, index] = np.clip(value + 1e6 * (near[0] - value), (value + low) / 2, (value + high) / 2)
            if np.allclose(batch.log_densities(moved), null, rtol=1e-13, atol=1e-12):
                raise InputError(
                    f"The parameter {ensemble.functions.names[index]!r} has no effect under the null, so "
                    "its values are searched. Give it a finite `range`, or make it `fixed`."
                )
        return math.isfinite(high - low)

    def _places(self, first: int, last: int) -> Floats:
        """Points of a Halton sequence, of which any first few are evenly spread."""
        from scipy.stats import qmc

        if not self.searched.size:
            return np.empty((last - first, 0))
        fractions = qmc.Halton(len(self.searched), scramble=False).random(last + 1)[first + 1 :]
        places: Floats = self.low[self.searched] + fractions * (self.high - self.low)[self.searched]
        return places

    def _add_places(self, family: int, total: int) -> None:
        members = np.flatnonzero(self._family == family)
        new = self.axes[np.resize(members, total - len(members))]
        new[:, self.searched] = self._places(len(members), total)
        self.axes = np.vstack([self.axes, new])
        self._family = np.append(self._family, np.full(len(new), family))

    def points(self, departures: Floats) -> Points:
        """A strength approaches a bound of its parameter's range exponentially."""
        theta = self.ensemble.theta
        steps = departures[:, : len(theta)]
        bound = np.where(steps > 0, self.high, self.low)
        with np.errstate(all="ignore"):
            room = bound - theta
            squeezed = bound - room * np.exp(-np.minimum(steps / room, 200))
        moved = np.where(np.isfinite(bound) & (steps != 0), squeezed, theta + steps)
        moved[:, self.searched] = steps[:, self.searched]
        return Points(np.clip(moved, self.low, self.high), departures[:, len(theta) :])

    def scaled(self, departures: Floats, factors: Floats | float) -> Floats:
        return np.where(self.strengths, departures * np.reshape(factors, (-1, 1)), departures)

    def stretched(self, departures: Floats, height: float) -> Floats:
        """Scaled to about this height, or as near as their ranges allow. A bracket guards the steps."""
        size = len(departures)
        logs, below, above = np.zeros(size), np.full(size, -np.inf), np.full(size, np.inf)
        active = np.arange(size)
        for _ in range(_MOST_STRETCHES):
            if not active.size:
                break
            heights = self._heights(self.scaled(departures[active], np.exp(logs[active])))
            steps = np.log(np.clip(height / (heights + 1e-9), 1 / _LARGEST_STRETCH, _LARGEST_STRETCH))
            too_low, too_high = active[steps > 0], active[steps < 0]
            below[too_low], above[too_high] = logs[too_low], logs[too_high]
            logs[active] += steps
            outside = (logs < below) | (logs > above)
            logs[outside] = (below[outside] + above[outside]) / 2
            active = active[np.abs(heights - height) > 0.5]
        # What never got there would grow from rung to rung until it overflowed.
        return np.clip(self.scaled(departures, np.exp(logs)), -1e100, 1e100)

    def _heights(self, departures: Floats) -> Floats:
        owners = np.repeat(np.arange(len(departures)), np.clip(1000 // len(departures), 12, 60))
        toys = self.run(Probe(self.points(departures), owners, compare=False, evaluate=False))
        # The second term has the mean zero, and takes the noise out of small divergences.
        ratios = np.maximum(toys.log_ratios.astype(float), -2)
        heights: Floats = np.sqrt(2 * (ratios + np.expm1(-ratios)).reshape(len(departures), -1).mean(axis=1))
        return heights

    def cover(self, departures: Floats) -> Integers:
        """For each departure, the first one that gives nearly the same toys, which may be itself."""
        size = len(departures)
        owners = np.repeat(np.arange(size), np.clip(1000 // size, 4, 20))
        toys = self.run(Probe(self.points(departures), owners, compare=True, evaluate=False))
        ratios = toys.log_ratios.reshape(size, -1, size)
        distances = np.array([np.square(own - own[:, i, None]).mean(axis=0) for i, own in enumerate(ratios)])
        for radius in (_FINE, _COARSE):
            stand_ins = np.arange(size)
            for i in range(1, size):
                kept = np.flatnonzero(stand_ins[:i] == np.arange(i))
                if distances[i, nearest := kept[distances[i, kept].argmin()]] < radius**2:
                    stand_ins[i] = nearest
            if len(np.unique(stand_ins)) <= _FEW_POINTS:
                break
        return stand_ins

    def axes_at(self, height: float) -> Floats:
        """The distinct axes at this height, with places added until many of them repeat each other."""
        while True:
            self.axes = self.stretched(self.axes, height)
            kept = np.unique(self.cover(self.axes))
            families, sizes = np.unique(self._family[self._family >= 0], return_counts=True)
            sparse = np.array([(self._family[kept] == family).sum() for family in families]) > 0.55 * sizes
            if not sparse.any() or len(self.axes) + sizes[sparse].sum() > 1.1 * _MOST_PLACES:
                return self.axes[kept]
            for family, size in zip(families[sparse], sizes[sparse], strict=True):
                self._add_places(family, 2 * size)
