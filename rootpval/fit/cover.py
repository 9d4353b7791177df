"""Points in the unit cube, evenly spaced as some map of it sees them."""

from collections.abc import Callable

import numpy as np

from rootpval._util.arrays import Floats

_SMALLEST_HALF = 2.0**-15
_BOXES_AT_ONCE = 256


def cover(
    embed: Callable[[Floats], Floats], dimensions: int, spacing: float, most: int, *, give_up: bool = False
) -> tuple[Floats, bool]:
    """Cut the cube into boxes whose images are at most `spacing` across.

    Parameters
    ----------
    embed
        Maps points (n, dimensions) to vectors. A row of NaN marks a place that does not matter.
    most
        The largest number of boxes.
    give_up
        Stop as soon as `most` proves too few. The points are then of no use.

    Returns
    -------
    The boxes' centres and points on the cube's surface, and whether `most` was enough.
    """
    centres, halves = np.full((2, 1, dimensions), 0.5)
    if not dimensions:
        return centres, True
    finished: list[tuple[Floats, Floats]] = []
    room, complete = most - 1, True
    while len(centres):
        extents, together = np.zeros(centres.shape), _BOXES_AT_ONCE if give_up else len(centres)
        for start in range(0, len(centres), together):
            some = slice(start, start + together)
            extents[some] = _extents(embed, centres[some], halves[some]) / spacing
            pieces = np.ceil(np.clip(extents.max(axis=1), 1, 8 if dimensions == 1 else 3)).astype(int)
            if give_up and (pieces - 1).sum() > room:
                return centres, False
        axes = np.argmax(extents * (1 + 1e-3 * halves), axis=1)
        worst_first = np.argsort(-extents.max(axis=1), kind="stable")
        refused = worst_first[np.cumsum(pieces[worst_first] - 1) > room]
        complete &= not (pieces[refused] > 1).any()
        pieces[refused] = 1
        room -= int((pieces - 1).sum())
        finished.append((centres[pieces == 1], halves[pieces == 1]))
        parents = np.repeat(np.arange(len(pieces)), np.where(pieces > 1, pieces, 0))
        rows, axis, count = np.arange(len(parents)), axes[parents], pieces[parents]
        centres, halves = centres[parents], halves[parents]
        halves[rows, axis] /= count
        centres[rows, axis] += (2 * (rows - np.searchsorted(parents, parents)) + 1 - count) * halves[
            rows, axis
        ]
    centres, halves = (np.vstack(arrays) for arrays in zip(*finished, strict=True))
    pushed = np.where(centres - halves < 1e-9, 0.0, np.where(centres + halves > 1 - 1e-9, 1.0, centres))
    return np.unique(np.vstack([centres, pushed]), axis=0), complete


def _extents(embed: Callable[[Floats], Floats], centres: Floats, halves: Floats) -> Floats:
    """The length of each box's image along each axis."""
    boxes, dimensions = centres.shape
    offsets = halves[:, None, :] * np.vstack([np.zeros(dimensions), np.eye(dimensions), -np.eye(dimensions)])
    probes = np.clip(centres[:, None] + offsets, 0, 1).reshape(-1, dimensions)
    distinct, which = np.unique(probes.round(12), axis=0, return_inverse=True)  # Neighbours share faces.
    vectors = embed(distinct)[which.reshape(boxes, 2 * dimensions + 1)]
    distances = np.sqrt(((vectors[:, 1:] - vectors[:, :1]) ** 2).sum(axis=2))
    extents = distances[:, :dimensions] + distances[:, dimensions:]
    # Three probes can miss what lies between them, so large boxes are cut whatever they show.
    unseen = np.where(np.isnan(extents), halves > 0.5 ** (6 / dimensions), halves > 0.6 ** (2 / dimensions))
    extents = np.nan_to_num(extents)
    return np.where(halves < _SMALLEST_HALF, 0, np.where(unseen, np.maximum(extents, 1e-9) + 4, extents))
