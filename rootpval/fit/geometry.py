"""How the spectrum moves with the parameters, learnt from the model alone.

Spectra are compared as vectors 2 sqrt(counts), between which distances are in standard deviations. All
models here are binned.
"""

from collections.abc import Callable

import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval._util.solve import solve_increasing
from rootpval.model.model import Model
from rootpval.model.spec import Uniform

Bounds = tuple[Floats, Floats]


def embedded(model: Model, theta: Floats) -> Floats:
    """NaN where a rate is negative."""
    with np.errstate(invalid="ignore"):
        return 2 * np.sqrt(model.expected(theta))


def lengths(vectors: Floats) -> Floats:
    result: Floats = np.sqrt((vectors**2).sum(axis=-1))
    return result


def unconstrained(model: Model) -> Flags:
    flat = [isinstance(parameter.constraint, Uniform) for parameter in model.spec.parameters]
    return np.where(model.has_prior, np.array(flat, dtype=bool), True)


def jittered(model: Model, theta: Floats, which: Flags, seed: int = 0) -> Floats:
    """A point near `theta` at which none of `which` is zero by accident."""
    low, high = model.plausible
    shares = np.random.default_rng(seed).uniform(0.02, 0.05, len(theta))
    reach = np.minimum(high - low, np.where(theta == 0, np.inf, np.abs(theta)))
    return np.where(which, theta + shares * reach * np.where(theta > (low + high) / 2, -1, 1), theta)


def varied(theta: Floats, columns: Integers, values: Floats) -> Floats:
    """Copies of `theta` with these columns set to each row of `values`."""
    points = np.tile(theta, (len(values), 1))
    points[:, columns] = values
    return points


def without_effect(model: Model, theta: Floats, which: Flags) -> Flags:
    """Those of `which` that change no rate when each is moved alone."""
    columns, idle = np.flatnonzero(which), np.zeros_like(which)
    # Per-bin factors can be thousands, and are neither masses nor widths.
    columns = np.setdiff1d(columns, list(model.bin_owners.values()))
    points = np.tile(theta, (len(columns) + 1, 1))
    points[np.arange(len(columns)), columns] = jittered(model, theta, which, seed=1)[columns]
    rates = model.expected(points)
    idle[columns] = (np.abs(rates[:-1] - rates[-1]) <= 1e-13 * np.abs(rates[-1])).all(axis=1)
    return idle


def sweep(model: Model, theta: Floats, column: int, box: Bounds) -> tuple[float, float]:
    """The length of the path that the spectrum takes across one parameter's range, and its diameter."""
    values = np.linspace(box[0][column], box[1][column], 33)[:, None]
    path = embedded(model, varied(theta, np.array([column]), values))
    path = path[np.isfinite(path).all(axis=1)]
    if len(path) < 2:
        return 0.0, 0.0
    diameter = max(lengths(path - path[i]).max() for i in range(0, len(path), 4))
    return float(lengths(np.diff(path, axis=0)).sum()), float(diameter)


def winding(model: Model, theta: Floats, which: Flags, box: Bounds) -> list[int]:
    """Those of `which` that act as a peak's position does, so that a fit in them has many minima."""
    candidates = np.flatnonzero(which & model.in_shapes & np.isfinite(box[1] - box[0]))
    sweeps = {column: sweep(model, theta, column, box) for column in candidates.tolist()}
    return [column for column, (path, diameter) in sweeps.items() if path > 2.2 * diameter > 1e-9]


def along(
    origins: Floats,
    directions: Floats,
    bounds: Bounds,
    measure: Callable[[Floats], Floats],
    target: Floats | float,
    rtol: float = 0.03,
) -> Floats:
    """The point on each ray at which `measure` reaches the target, or the last one that is allowed.

    A ray that meets a bound slides along it.
    """
    with np.errstate(all="ignore"):
        room = (np.where(directions > 0, bounds[1], bounds[0]) - origins) / directions
    most = np.clip(np.where(directions != 0, room, 0).max(axis=1), 0, 1e30)

    def points(radii: Floats) -> Floats:
        return np.clip(origins + radii[:, None] * directions, *bounds)

    return points(solve_increasing(lambda r: measure(points(r)), target, np.minimum(most / 8, 1), most, rtol))


def at_distance(model: Model, origins: Floats, rays: Floats, bounds: Bounds, z: Floats | float) -> Floats:
    """The point on each ray whose spectrum is `z` standard deviations from the origin's."""
    start = embedded(model, origins)
    return along(origins, rays, bounds, lambda theta: lengths(embedded(model, theta) - start), z)


def folds(model: Model, theta: Floats, which: Flags, box: Bounds) -> Floats:
    """How far each of `which` brings the spectrum back towards where it was, in standard deviations.

    A variation with two upward sides does, as does a coupling with a square term. Each gives two minima.
    """
    columns = np.setdiff1d(
        np.flatnonzero(which & np.isfinite(box[1] - box[0])), list(model.bin_owners.values())
    )
    depths, shares = np.zeros(len(theta)), np.linspace(0, 1, 9)
    together = max(1, 100_000 // (model.bin_count + len(theta)))
    for some in np.split(columns, range(together, len(columns), together)) if columns.size else ():
        points = np.tile(theta, (len(some), len(shares), 1))
        points[np.arange(len(some)), :, some] = box[0][some, None] + np.outer((box[1] - box[0])[some], shares)
        paths = embedded(model, points.reshape(-1, len(theta))).reshape(len(some), len(shares), -1)
        paths[np.isinf(paths)] = np.nan  # A pole, as of b * c / d at d = 0, is no fold.
        moves = np.nan_to_num(np.diff(paths, axis=1))
        sizes = np.maximum(lengths(moves), 1e-300)
        against = -np.einsum("pib,pjb->pij", moves, moves) / np.maximum(sizes[:, None], sizes[:, :, None])
        depths[some] = against.max(axis=(1, 2))
    return depths
