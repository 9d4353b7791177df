"""From uniform numbers to events, by the inverse of the cumulative distribution over cells."""

import math

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats, Integers
from rootpval._util.compiled import inlined, kernel


def place_events(uniforms: Floats, sizes: Integers, mesh: Floats, means: Floats, slopes: Floats) -> Floats:
    """Turn `uniforms` (toys, longest) into events in place, and return the counts (toys, cells).

    `means` and `slopes` have a row per toy, or one for all. The padding beyond `sizes` is not counted.
    """
    cells = len(mesh) - 1
    counts = np.zeros((len(uniforms), cells))
    # A longer guide saves searching, but is made anew for each row of `means`.
    entries = 16 * cells if len(means) == 1 else int(np.clip(uniforms.shape[1], cells, 16 * cells))
    guide = np.empty(entries, dtype=np.int64)
    mesh, means, slopes = (np.array(a, dtype=np.float64, order="C") for a in (mesh, means, slopes))
    _place(uniforms, sizes, mesh, means, slopes, counts, np.empty(cells + 1), np.empty(cells), guide)
    return counts


def tabulated_poisson(rng: np.random.Generator, means: Floats, toys: int) -> Integers:
    """Counts (toys, bins), from tables for the means at which these are quicker than NumPy's draws."""
    reach, counts = 9 * np.sqrt(means) + 12, np.empty((toys, len(means)), dtype=np.int64)
    short = reach < toys / 16
    counts[:, ~short] = rng.poisson(means[~short], (toys, (~short).sum()))
    if short.any():
        mesh, mean = np.arange(2 * reach[short].max() + 2), means[short, None]
        first = np.floor(np.maximum(mean - reach[short, None], 0))
        n, uniforms = first + mesh[:-1], rng.random((len(mean), toys))
        chances = np.exp(special.xlogy(n, mean) - mean - special.gammaln(n + 1))
        place_events(uniforms, np.full(len(mean), toys), mesh, chances, np.zeros((1, len(mesh) - 1)))
        counts[:, short] = (first + np.floor(uniforms)).T
    return counts


@inlined
def _tabulate(means: Floats, below: Floats, inverse: Floats, guide: Integers) -> None:
    """The probability below each edge, and the cell at even steps of it (Chen and Asau's guide table)."""
    below[0] = 0.0
    for c in range(len(means)):
        below[c + 1] = below[c] + means[c]
    total = below[-1]
    for c in range(len(means)):
        below[c + 1] /= total
        inverse[c] = total / means[c]
    below[-1] = 2.0
    c, step = 0, (1 - 1e-15) / len(guide)
    for k in range(len(guide)):
        while below[c + 1] <= k * step:
            c += 1
        guide[k] = c


@inlined
def _within_cell(v: float, slope: float) -> float:
    """The quantile v of the density exp(slope * x) on [0, 1]."""
    if abs(slope) > 0.3:
        return math.log1p(v * math.expm1(slope)) / slope
    spread = v * (1 - v)
    return v + spread * slope * (0.5 + slope * ((1 - 2 * v) * (1 / 6) + slope * (1 - 6 * spread) * (1 / 24)))


@kernel
def _place(
    uniforms: Floats,
    sizes: Integers,
    mesh: Floats,
    means: Floats,
    slopes: Floats,
    counts: Floats,
    below: Floats,
    inverse: Floats,
    guide: Integers,
) -> None:
    for t in range(len(uniforms)):
        if t < len(means):
            _tabulate(means[t], below, inverse, guide)
        row, slope, count = uniforms[t], slopes[min(t, len(slopes) - 1)], counts[t]
        for i in range(sizes[t]):
            u = row[i]
            # Unsigned indices spare the test for negative ones.
            c = np.uint64(guide[np.uint64(np.int64(u * len(guide)))])
            while below[c + np.uint64(1)] <= u:
                c += np.uint64(1)
            share = min(_within_cell(min((u - below[c]) * inverse[c], 1.0), slope[c]), 1 - 1e-9)
            row[i] = mesh[c] + share * (mesh[c + np.uint64(1)] - mesh[c])
            count[c] += 1
        for i in range(sizes[t], len(row)):
            row[i] = row[0] if sizes[t] else mesh[guide[len(guide) // 2]]


def place_in_cells(rng: np.random.Generator, counts: Integers, mesh: Floats, slopes: Floats) -> Floats:
    """Rows of events in random order, with so many in each cell. The padding lies inside the window."""
    sizes, flat = counts.sum(axis=1), np.repeat(np.arange(counts.size), counts.ravel())
    toy, cell = np.divmod(
        flat[np.argsort(flat // counts.shape[1] + rng.random(len(flat)) / 2)], counts.shape[1]
    )
    slope = np.broadcast_to(slopes, counts.shape)[toy, cell] + 1e-30
    shares = np.log1p(rng.random(len(cell)) * np.expm1(slope)) / slope
    values = np.full((len(counts), sizes.max(initial=0)), mesh[:2].mean())
    places = np.minimum(mesh[cell] + shares * np.diff(mesh)[cell], np.nextafter(mesh[cell + 1], -np.inf))
    values[np.arange(values.shape[1]) < sizes[:, None]] = places
    return values
