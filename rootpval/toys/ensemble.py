"""Toys under one hypothesis.

Whatever the ensemble, a toy is a vector of unit normals and a vector of counts. The normals are the
auxiliary measurements or drive the priors. The counts are the bins, the cells of unbinned channels and
the auxiliary counts.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval._util.sizes import MAX_EVENTS_PER_TOY
from rootpval.errors import InputError
from rootpval.model.cells import Cells
from rootpval.model.experiments import Events, Experiments
from rootpval.model.priors import Priors
from rootpval.toys.inverse_cdf import place_events, place_in_cells, tabulated_poisson

_VALUES_PER_BLOCK = 3_000_000
_TABULATED_TOYS = 1000


@dataclass(frozen=True)
class Truth:
    """What generates toys. `theta` and `means` have a row for each row of `normals`, or one for all."""

    normals: Floats
    theta: Floats
    means: Floats
    valid: Flags

    def take(self, rows: Integers) -> "Truth":
        shared = rows if len(self.means) == len(self.normals) else slice(None)
        return Truth(self.normals[rows], self.theta[shared], self.means[shared], self.valid[rows])


class Ensemble:
    """Draws toys from the point `theta`.

    Parameters
    ----------
    kind
        "frequentist", "prior" or "fixed".
    held
        The parameters that the hypothesis sets, which no prior moves.

    Attributes
    ----------
    normals
        How many each toy has.
    means
        The expected counts where all normals are zero.
    totals
        The counts of each channel of a fixed size, with that size.
    poisson
        Which counts are not in such a channel.
    """

    def __init__(self, cells: Cells, theta: Floats, kind: str, held: Collection[str] = ()) -> None:
        self.cells, self.theta, self.kind = cells, theta, kind
        self.model, self.binned = cells.model, cells.binned
        self.priors = Priors(self.model.spec, held if kind == "prior" else self.model.names)
        self.redraws_constraints = kind == "frequentist"
        self.normals = len(self.model.constraints.gaussian) if self.redraws_constraints else len(self.priors)
        self.means = self.means_at(self.priors.drawn(theta, np.zeros((1, len(self.priors)))))[0]
        self.totals = [
            (self.binned.bins[c.name], c.events) for c in self.model.channels if c.events is not None
        ]
        self.poisson = np.ones(len(self.means), dtype=bool)
        for where, _ in self.totals:
            self.poisson[where] = False
        self.unbinned = [self.binned.bins[channel.name] for channel in self.model.unbinned]
        self.events = sum(float(self.means[where].sum()) for where in self.unbinned)
        if self.events > MAX_EVENTS_PER_TOY:
            raise InputError(
                f"A toy would have {self.events:.3g} unbinned events; the limit is {MAX_EVENTS_PER_TOY:,}. "
                "Give the channel bins."
            )

    @property
    def steering(self) -> Literal["counts"]:
        return "counts"

    @property
    def block_size(self) -> int:
        """How many toys to draw at a time."""
        return int(np.clip(_VALUES_PER_BLOCK // (len(self.means) + 8 * self.normals + self.events), 1, 8192))

    def means_at(self, theta: Floats) -> Floats:
        expected = self.binned.expected(theta)
        if not self.redraws_constraints:
            return expected
        return np.hstack([expected, self.model.constraints.global_count_means(theta)])

    def truth(self, normals: Floats) -> Truth:
        """A draw outside a range, or with a negative rate, is marked invalid and gets the central values."""
        if not len(self.priors):
            return Truth(normals, self.theta[None], self.means[None], np.ones(len(normals), dtype=bool))
        with np.errstate(all="ignore"):
            theta = self.priors.drawn(self.theta, normals)
        means, drawn = self.means_at(theta), theta[:, self.priors.parameters]
        low, high = self.priors.ranges
        valid = np.all(np.hstack([(means >= 0) & (means < 1e18), (drawn >= low) & (drawn <= high)]), axis=1)
        theta[~valid], means[~valid] = self.theta, self.means
        return Truth(normals, theta, means, valid)

    def draw_truth(self, rng: np.random.Generator, draws: int) -> Truth:
        """Valid draws only, which truncates the priors."""
        truth = self.truth(rng.standard_normal((draws, self.normals)))
        for _ in range(3000):
            if not (again := np.flatnonzero(~truth.valid)).size:
                return truth
            new = self.truth(rng.standard_normal((len(again), self.normals)))
            for old, fresh in zip(vars(truth).values(), vars(new).values(), strict=True):
                old[again] = fresh
        raise InputError(
            "Nearly every draw from the priors gives a negative rate or leaves a parameter's range."
        )

    def valid_share(self, rng: np.random.Generator) -> tuple[float, float]:
        """The share of the untruncated priors that is valid, and its relative error."""
        valid = draws = 0
        while len(self.priors) and draws < (1000 if valid == draws else 200_000):
            size = min(self.block_size, max(draws, 1000))
            valid += int(self.truth(rng.standard_normal((size, self.normals))).valid.sum())
            draws += size
        return (max(valid, 1) / draws, (1 / max(valid, 1) - 1 / draws) ** 0.5) if draws else (1.0, 0.0)

    def tilted(self, means: Floats, tilts: Floats) -> Floats:
        """The means times exp(tilts), with fixed totals kept."""
        tilted = means * np.exp(tilts)
        for where, events in self.totals:
            tilted[..., where] *= events / tilted[..., where].sum(axis=-1, keepdims=True)
        return tilted

    def draw(
        self, rng: np.random.Generator, truth: Truth, tilts: Floats | None = None
    ) -> tuple[Experiments, Floats]:
        """A toy for each row of `truth`, and its counts."""
        toys, means = len(truth.normals), truth.means if tilts is None else self.tilted(truth.means, tilts)
        counts, events = np.empty((toys, len(self.means))), []
        for channel in self.model.channels[: len(self.model.bins)]:
            where = self.binned.bins[channel.name]
            counts[:, where] = draw_counts(rng, means[:, where], channel.events, toys)
        for i, (channel, where) in enumerate(zip(self.model.unbinned, self.unbinned, strict=True)):
            total = means[:, where].sum(axis=1)
            sizes = rng.poisson(total, toys) if channel.events is None else np.full(toys, channel.events)
            values = rng.random((toys, sizes.max(initial=0)))
            counts[:, where] = place_events(
                values, sizes, self.cells.meshes[i], means[:, where], self.slopes(i, truth)
            )
            events.append(Events(values, sizes))
        counts[:, self.binned.bin_count :] = draw_counts(rng, means[:, self.binned.bin_count :], None, toys)
        return self.experiments(counts, events, truth.normals), counts

    def counts(self, rng: np.random.Generator, means: Floats) -> Floats:
        """A toy's counts for each row of `means`, without the places of its events."""
        counts = rng.poisson(means * self.poisson).astype(float)
        for where, events in self.totals:
            counts[:, where] = draw_counts(rng, means[:, where], events, len(means))
        return counts

    def with_counts(self, rng: np.random.Generator, truth: Truth, counts: Floats) -> Experiments:
        """Toys that have these counts. Inside its cell an event lies as under `truth`."""
        events = []
        for i, where in enumerate(self.unbinned):
            cells, slopes = counts[:, where].astype(np.int64), self.slopes(i, truth)
            events.append(Events(place_in_cells(rng, cells, self.cells.meshes[i], slopes), cells.sum(axis=1)))
        return self.experiments(counts, events, truth.normals)

    def plain(self, rng: np.random.Generator, unit: Integers) -> Experiments:
        return self.draw(rng, self.draw_truth(rng, int(unit[-1]) + 1).take(unit))[0]

    def slopes(self, channel: int, truth: Truth) -> Floats:
        return self.cells.slopes(channel, truth.theta) if len(self.priors) else self._central_slopes[channel]

    @cached_property
    def _central_slopes(self) -> list[Floats]:
        return [self.cells.slopes(i, self.theta[None]) for i in range(len(self.unbinned))]

    @cached_property
    def global_normal_means(self) -> Floats:
        """The centres of the redrawn auxiliary measurements."""
        with np.errstate(all="ignore"):
            return self.model.constraints.global_normal_means(self.theta[None])

    def experiments(self, counts: Floats, events: Sequence[Events] | None, normals: Floats) -> Experiments:
        """Experiments of the model or, without `events`, of the binned model. Counts need not be whole."""
        bins = np.ascontiguousarray(counts[:, : (self.binned if events is None else self.model).bin_count])
        if not self.redraws_constraints:
            return self.model.with_observed_constraints(bins, events or ())
        return Experiments(
            bins, events or (), self.global_normal_means + normals, counts[:, self.binned.bin_count :]
        )


def draw_counts(rng: np.random.Generator, means: Floats, total: int | Integers | None, toys: int) -> Integers:
    """Poisson counts, or multinomial ones that add up to `total`."""
    if total is None and len(means) == 1 and toys >= _TABULATED_TOYS:
        return tabulated_poisson(rng, means[0], toys)
    if total is None:
        return rng.poisson(means, (toys, means.shape[1]))
    return rng.multinomial(total, means / means.sum(axis=1, keepdims=True), toys)
