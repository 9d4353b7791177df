"""Random steps that leave an ensemble's distribution unchanged, for splitting."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats, Integers
from rootpval.model.experiments import Events, Experiments
from rootpval.toys.ensemble import Ensemble, Truth, draw_counts
from rootpval.toys.inverse_cdf import place_events


@dataclass(frozen=True)
class Walkers:
    """Toys in the form in which they move.

    Attributes
    ----------
    means
        Empty if all toys have the ensemble's.
    counts
        As in `Ensemble.draw`, with zeros for the cells of unbinned channels.
    latent
        Per unbinned channel, each event's quantile as a unit normal. An event can then creep into a
        tail that a fresh draw would never reach.
    """

    normals: Floats
    means: Floats
    counts: Floats
    latent: Sequence[Events]

    def take(self, rows: Integers) -> "Walkers":
        latent = [events.take(rows) for events in self.latent]
        return Walkers(self.normals[rows], self.means[rows], self.counts[rows], latent)

    @staticmethod
    def joined(parts: Sequence["Walkers"]) -> "Walkers":
        latent = []
        for channel in zip(*(part.latent for part in parts), strict=True):
            longest = max(events.values.shape[1] for events in channel)
            values = np.vstack([_widened(events.values, longest) for events in channel])
            latent.append(Events(values, np.concatenate([events.sizes for events in channel])))
        normals = np.vstack([part.normals for part in parts])
        means = np.vstack([part.means for part in parts])
        return Walkers(normals, means, np.vstack([part.counts for part in parts]), latent)


def _widened(values: Floats, width: int) -> Floats:
    missing = width - values.shape[1]
    return np.pad(values, ((0, 0), (0, missing))) if missing > 0 else values[:, :width]


def start(ensemble: Ensemble, rng: np.random.Generator, toys: int) -> tuple[Walkers, Experiments]:
    """Independent toys."""
    latent = [Events(np.empty((toys, 0)), np.zeros(toys, dtype=np.int64)) for _ in ensemble.unbinned]
    truth = ensemble.draw_truth(rng, toys)
    nothing = Walkers(truth.normals, np.empty((toys, 0)), np.zeros((toys, len(ensemble.means))), latent)
    return _follow(ensemble, rng, nothing, truth, 1.0)


def move(
    ensemble: Ensemble, rng: np.random.Generator, old: Walkers, stride: float
) -> tuple[Walkers, Experiments]:
    """A reversible step that renews about the share `stride` of each toy."""
    truth = ensemble.truth(_autoregressive(rng, old.normals, np.sqrt(stride * (2 - stride))))
    if not truth.valid.all():
        # Outside the priors' support the normals stay as they are, and only the rest moves.
        truth = ensemble.truth(np.where(truth.valid[:, None], truth.normals, old.normals))
    return _follow(ensemble, rng, old, truth, stride)


def _autoregressive(rng: np.random.Generator, normals: Floats, step: Floats | float) -> Floats:
    moved: Floats = np.sqrt(1 - step**2) * normals + step * rng.standard_normal(normals.shape)
    return moved


def _thinned(
    rng: np.random.Generator,
    counts: Floats | Integers,
    old: Floats,
    new: Floats,
    stride: float,
    total: int | None,
) -> Integers:
    """Keep events that both intensities share, and draw the rest afresh."""
    shared = (1 - stride) * np.minimum(old, new)
    whole = counts.astype(np.int64)
    kept = whole - rng.binomial(whole, 1 - shared / np.where(old > 0, old, 1))
    return kept + draw_counts(
        rng, new - shared, None if total is None else total - kept.sum(axis=1), len(counts)
    )


def _follow(
    ensemble: Ensemble, rng: np.random.Generator, old: Walkers, truth: Truth, stride: float
) -> tuple[Walkers, Experiments]:
    """Move the counts and events from the old means to those of `truth`."""
    model, toys = ensemble.model, len(old.counts)
    before, after = old.means if old.means.size else truth.means, truth.means
    counts = np.zeros_like(old.counts)
    parts = [(model.bins[channel.name], channel.events) for channel in model.channels[: len(model.bins)]]
    for where, total in [*parts, (slice(ensemble.binned.bin_count, None), None)]:
        if counts[:, where].size:
            counts[:, where] = _thinned(
                rng, old.counts[:, where], before[:, where], after[:, where], stride, total
            )
    latent = []
    for i, (channel, where) in enumerate(zip(model.unbinned, ensemble.unbinned, strict=True)):
        if channel.events is None:
            first, second = (means[:, where].sum(axis=1, keepdims=True) for means in (before, after))
            sizes = _thinned(rng, old.latent[i].sizes[:, None], first, second, stride, None)[:, 0].copy()
        else:
            sizes = np.full(toys, channel.events)
        latent.append(_moved_events(rng, old.latent[i], sizes, stride))
    means = after if len(ensemble.priors) else np.empty((toys, 0))
    walkers = Walkers(truth.normals, means, counts, latent)
    return walkers, experiments_of(ensemble, walkers, truth)


def experiments_of(ensemble: Ensemble, walkers: Walkers, truth: Truth) -> Experiments:
    events = [
        _placed(walkers.latent[i], ensemble.cells.meshes[i], truth.means[:, where], ensemble.slopes(i, truth))
        for i, where in enumerate(ensemble.unbinned)
    ]
    return ensemble.experiments(walkers.counts, events, truth.normals)


def _moved_events(rng: np.random.Generator, old: Events, sizes: Integers, stride: float) -> Events:
    """Half the toys replace some events, and the others shift all of theirs a little."""
    toys, longest = len(sizes), int(sizes.max())
    nudge = np.minimum(stride * np.exp(rng.uniform(-2, 1, (toys, 1))), 1)
    step = np.where(
        rng.random((toys, 1)) < 0.5, nudge, rng.random((toys, longest), dtype=np.float32) < stride
    )
    step[np.arange(longest) >= old.sizes[:, None]] = 1
    return Events(_autoregressive(rng, _widened(old.values, longest), step), sizes)


def _placed(latent: Events, mesh: Floats, means: Floats, slopes: Floats) -> Events:
    """Upper quantiles are placed on the mirrored mesh, since 1 - p rounds to 1 beyond 8 sigma."""
    lower = special.ndtr(-np.abs(latent.values))
    upper = lower.copy()
    place_events(lower, latent.sizes, mesh, means, slopes)
    place_events(upper, latent.sizes, -mesh[::-1], means[:, ::-1], -slopes[:, ::-1])
    return Events(
        np.where(latent.values < 0, lower, np.minimum(-upper, np.nextafter(mesh[-1], -np.inf))), latent.sizes
    )
