"""Unbinned channels cut into cells so fine that the density inside each is an exponential.

Expected events per cell are exact. Toys, their weights and Asimov data then need only counts.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.model.experiments import Experiments
from rootpval.model.model import Model
from rootpval.model.modifiers import ShapeSystematic
from rootpval.model.shapes import Shape, Values
from rootpval.model.spec import ChannelSpec

# Where in a cell its density is sampled, which keeps clear of steps and poles on the edges.
_NODES = np.array([0.1, 0.9])
# The relative error of the exponential. It makes cells a fifth of a Gaussian's width.
_TOLERANCE = 1.5e-3
_FIRST_CELLS = 24
FEW_EVENTS = 40
_MOST_OPTIONAL_CELLS = 4000
_MOST_CELLS = 100_000
_STEEPEST = 30.0
_DEEPEST_CELL = 130.0  # -ln of its share. One event there has p below 1e-50.


class Cells:
    """A model with a mesh over each unbinned channel.

    Attributes
    ----------
    binned
        The model binned on the meshes. Its bins are the model's own, then the cells.
    """

    def __init__(self, model: Model, meshes: Sequence[Floats]) -> None:
        self.model, self.meshes = model, list(meshes)
        self.binned = model.binned_on(meshes)

    def counts(self, experiments: Experiments) -> Floats:
        """The experiments' events in each bin of the binned model."""
        return counts_on(self.meshes, experiments)

    def slopes(self, channel: int, theta: Floats) -> Floats:
        """The change of ln(density) across each cell, of shape (points, cells)."""
        return _slopes(self.model.density(channel, theta, _nodes(self.meshes[channel])))


def counts_on(meshes: Sequence[Floats], experiments: Experiments) -> Floats:
    """The counts in the bins, then in the cells of a mesh for each unbinned channel."""
    counts: list[Any] = [experiments.counts]
    for mesh, events in zip(meshes, experiments.events, strict=True):
        toys, cells = len(experiments), len(mesh) - 1
        places = np.searchsorted(mesh[1:-1], events.values, "right") + cells * np.arange(toys)[:, None]
        counts.append(np.bincount(places.ravel(), events.present.ravel(), toys * cells).reshape(toys, cells))
    return np.hstack(counts)


def cut_into_cells(
    model: Model, points: Floats, coarser: Cells | None = None, fineness: float = 1.0
) -> Cells:
    """Cells that are right for toys from `points`, and resolve the peaks that a fit might put anywhere.

    `fineness` divides their size. `coarser` is refined, and returned if it needs no change.
    """
    meshes = coarser.meshes if coarser else [_first_mesh(channel) for channel in model.unbinned]
    with np.errstate(all="ignore"):
        finer = [_refined(model, i, mesh, points, fineness) for i, mesh in enumerate(meshes)]
    if coarser and all(new is old for new, old in zip(finer, meshes, strict=True)):
        return coarser
    return Cells(model, finer)


def _shapes(channel: ChannelSpec) -> Iterator[Shape]:
    for sample in channel.samples:
        yield sample.shape
        for systematic in sample.modifiers_of(ShapeSystematic):
            yield from (systematic.up, systematic.down)


def _first_mesh(channel: ChannelSpec) -> Floats:
    low, high = channel.edges
    breaks = np.concatenate([shape.breaks for shape in _shapes(channel)])
    if channel.events is not None and channel.events <= FEW_EVENTS:
        # A tail can have all of them crowded at one end, and no proposal steers inside a cell.
        ends = (high - low) / _FIRST_CELLS * 0.7 ** np.arange(1, 47)
        breaks = np.concatenate([breaks, low + ends, high - ends])
    breaks = breaks[(breaks > low) & (breaks < high)]
    inner = np.union1d(np.linspace(low, high, _FIRST_CELLS + 1), breaks)[1:-1]
    apart = (np.diff(inner, prepend=low) > 1e-9 * (high - low)) & (high - inner > 1e-9 * (high - low))
    return np.concatenate([[low], inner[apart], [high]])


def _nodes(mesh: Floats) -> Floats:
    return np.ravel(mesh[:-1, None] + np.diff(mesh)[:, None] * _NODES)


def _slopes(densities: Floats) -> Floats:
    with np.errstate(all="ignore"):
        slopes = np.log(densities[:, 1::2] / densities[:, ::2]) / np.ptp(_NODES)
    return np.clip(np.where(np.isnan(slopes), 0, slopes), -_STEEPEST, _STEEPEST)


def _refined(model: Model, channel: int, mesh: Floats, points: Floats, fineness: float) -> Floats:
    rng, shapes = np.random.default_rng(0), list(_shapes(model.unbinned[channel]))
    # Priors move the generating point, so their draws count as generating points too.
    draws = 16 if len(model.priors) else 0
    drawn = model.priors.drawn(points[0], 2 * rng.normal(size=(draws, len(model.priors))))
    needed = np.vstack([points, np.clip(drawn, model.low, model.high)])
    for _ in range(12):
        optional = rng.uniform(*model.plausible, (48 * (len(mesh) < _MOST_OPTIONAL_CELLS), len(model.names)))
        values = model.columns(np.vstack([needed, optional]))
        # For peaks that are only possible, the core is enough.
        floors = np.repeat([1e-14, 1e-3], [len(needed), len(optional)])[:, None]
        pieces = np.max([_pieces_for_curvature(s, mesh, values, floors) for s in shapes], axis=0)
        pieces = np.maximum(pieces, _pieces_for_slope(model.density(channel, points, _nodes(mesh)), mesh))
        counts = np.ceil(np.clip(pieces * fineness - 0.1, 1, 16)).astype(int)
        counts[np.diff(mesh) < 1e-9 * np.ptp(mesh)] = 1
        if counts.max() == 1 or counts.sum() > _MOST_CELLS:
            break
        mesh = np.interp(np.cumsum(np.repeat(1 / counts, counts))[:-1], np.arange(len(mesh)), mesh)
        mesh = np.insert(model.unbinned[channel].edges, 1, mesh)
    return mesh


def _pieces_for_curvature(shape: Shape, mesh: Floats, values: Values, floors: Floats) -> Floats:
    """Into how many each cell must be cut for an exponential to give the shape's integral."""
    exact = np.atleast_2d(shape.integrator(mesh, values)(values))
    nodes = _nodes(mesh)[None]
    densities = shape.density(nodes, values) * np.ones_like(nodes)
    half = _slopes(densities) / 2 + 1e-30
    guess = np.sqrt(densities[:, ::2] * densities[:, 1::2]) * np.diff(mesh) * np.sinh(half) / half
    floor = floors[: len(exact)] * np.abs(exact).sum(axis=1, keepdims=True)
    error = np.abs(np.nan_to_num(guess) - exact) / (np.abs(exact) + floor / 4)
    pieces: Floats = np.sqrt(np.where(exact > floor, error, 0).max(axis=0) / _TOLERANCE)
    return pieces


def _pieces_for_slope(densities: Floats, mesh: Floats) -> Floats:
    """A proposal is constant within a cell, so even a true exponential needs cells as short as its decay."""
    masses = np.maximum(densities[:, ::2], densities[:, 1::2]) * np.diff(mesh)
    depth = -np.log(masses / masses.sum(axis=1, keepdims=True))
    allowed = 0.3 * np.clip(depth / 8, 1, 5)
    pieces: Floats = np.where(depth < _DEEPEST_CELL, np.abs(_slopes(densities)) / allowed, 0).max(axis=0)
    return pieces
