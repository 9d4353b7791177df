"""-ln L as a function of some free parameters, for a batch of experiments."""

import copy
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval.model.block import Layout
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood_kernels import Barrier, Observed, Parabolas, Sums, add_block, add_parabolas

if TYPE_CHECKING:
    from rootpval.model.model import Model

_CACHED_VALUES = 1_200_000
_NO_ROWS = np.empty((0, 0))
_NO_WALLS = np.empty((0, 0), dtype=bool)
_NO_BARRIER = Barrier(np.empty(0), np.empty(0, dtype=np.int64))

# glibc hands freed blocks above a threshold back to the system, and faulting them in again costs more than
# the arithmetic on them. Freeing one large block raises the threshold, as any large array would
# (see mallopt(3)).
np.empty(4_000_000)


class Likelihood:
    """A model with a choice of free parameters.

    Parameters
    ----------
    bounds
        Lower and upper bounds of all parameters, in place of the model's.
    profile
        Solve for per-bin Gaussian factors in closed form, which takes them out of `free`.

    Attributes
    ----------
    free
        The parameters that a fitter has to move, in the order of the gradient.
    is_free
        For each parameter, whether it is one of those or profiled.
    """

    def __init__(
        self,
        model: "Model",
        free: Flags,
        bounds: tuple[Floats, Floats] | None = None,
        *,
        profile: bool = True,
    ) -> None:
        self.model, self.is_free = model, free
        self.low: Floats = model.low if bounds is None else bounds[0]
        self.high: Floats = model.high if bounds is None else bounds[1]
        profiled = np.full(model.bin_count, -1)
        if profile and free.any():
            for b, parameter in model.bin_owners.items():
                profiled[b] = parameter if free[parameter] else -1
        self.free: Integers = np.setdiff1d(np.flatnonzero(free), profiled)
        self.slots = np.full(len(free), -1)
        self.slots[self.free] = np.arange(len(self.free))
        self.layouts = [Layout(block, self.slots, profiled) for block in model.blocks]
        constraints = model.constraints
        # With far more parameters than bins, steps are cheaper to solve in the space of bins.
        self.in_bin_space = len(self.free) > 2 * model.bin_count + 8 and not (
            model.unbinned or constraints.correlated
        )
        columns, centres, widths = np.full(len(free), -1), np.zeros(len(free)), np.ones(len(free))
        plain, owners = constraints.plain, constraints.gaussian[constraints.plain]
        columns[owners], centres[owners], widths[owners] = (
            plain,
            constraints.centres[plain],
            constraints.widths[plain],
        )
        self.parabolas = Parabolas(columns, centres, widths, self.low, self.high, _NO_ROWS)

    def with_full_matrix(self) -> "Likelihood":
        """The same, never solved in the space of bins."""
        other = copy.copy(self)
        other.in_bin_space = False
        return other

    def batch_size(self, experiments: Experiments) -> int:
        """How many of these experiments fit the processor's cache together."""
        strides = [1] * bool(self.model.bins) + [events.values.shape[1] + 1 for events in experiments.events]
        rows = sum(layout.rows_per_toy * stride for layout, stride in zip(self.layouts, strides, strict=True))
        free = len(self.free)
        curvature = free * (self.model.bin_count if self.in_bin_space else free)
        return max(1, _CACHED_VALUES // (rows + curvature + 16 * free + len(self.slots) + 1))

    def bind(self, experiments: Experiments, theta: Floats) -> "Objective":
        return Objective(self, experiments, theta)

    def rates(self, block: int, theta: Floats, x: Floats) -> Floats:
        """A block's rates at each point. An unbinned row is its integral, then the densities at x[1:]."""
        layout, toys = self.layouts[block], len(theta)
        stride, theta = max(1, x.shape[1]), np.require(theta, requirements=["C", "W"])
        rates = np.empty((toys, layout.block.bins * stride))
        with np.errstate(all="ignore"):
            sizes, fixed = np.full(toys, rates.shape[1]), layout.fixed_rows(theta, x)
            observed = Observed(_NO_ROWS, sizes, fixed, _NO_WALLS, stride, layout.block.binned)
            step = layout.step(theta, lambda: x, stride)
        work = layout.work(stride)
        add_block(
            layout.tables,
            step,
            observed,
            self.parabolas,
            np.arange(toys),
            _NO_BARRIER,
            work,
            self.sums(0),
            rates,
        )
        return rates

    def sums(self, toys: int, *, curvature: bool = True) -> Sums:
        free, unused = len(self.free), np.empty((0, 0, 0))
        matrix = np.zeros((toys, free, free)) if curvature and not self.in_bin_space else unused
        rows = np.zeros((toys, self.model.bin_count, free)) if curvature and self.in_bin_space else unused
        gradient, diagonal, bends = np.zeros((3, toys, free))
        return Sums(np.zeros(toys), gradient, diagonal, matrix, rows, bends)


class Objective:
    """A likelihood tied to experiments, and to the values `theta` of the parameters that are not free.

    Attributes
    ----------
    theta
        Each experiment's whole parameter point at its latest evaluation.
    barrier
        Off until a fitter raises it.
    """

    def __init__(self, likelihood: Likelihood, experiments: Experiments, theta: Floats) -> None:
        self.likelihood, self.experiments = likelihood, experiments
        model, toys = likelihood.model, len(experiments)
        self.theta = np.array(np.broadcast_to(theta, (toys, theta.shape[-1])), order="C")
        self.barrier = Barrier(np.zeros(toys), np.zeros(toys, dtype=np.int64))
        self._parabolas = likelihood.parabolas._replace(
            global_normals=np.ascontiguousarray(experiments.global_normals)
        )
        self._points = [_NO_ROWS] * bool(model.bins)
        self._observed = []
        if model.bins:
            counts, sizes = (
                np.array(experiments.counts, np.float64, order="C"),
                np.full(toys, model.bin_count),
            )
            walls = np.zeros(counts.shape, dtype=bool)
            self._observed.append(Observed(counts, sizes, model.blocks[0].pool[None], walls, 1, True))
        unbinned = zip(
            likelihood.layouts[bool(model.bins) :],
            model.unbinned,
            model.guards,
            experiments.events,
            strict=True,
        )
        for layout, channel, guards, events in unbinned:
            start = 1 + len(guards)
            x = np.empty((toys, start + events.values.shape[1]))
            x[:, 0], x[:, 1:start], x[:, start:] = channel.edges[0], guards, events.values
            walls = np.zeros((toys, len(guards)), dtype=bool)
            with np.errstate(all="ignore"):
                fixed = layout.fixed_rows(self.theta, x)
            self._points.append(x)
            self._observed.append(Observed(_NO_ROWS, events.sizes + start, fixed, walls, x.shape[1], False))
        self._work = [
            layout.work(o.stride) for layout, o in zip(likelihood.layouts, self._observed, strict=True)
        ]

    def __call__(self, toys: Integers, free_values: Floats, *, curvature: bool = True) -> Sums:
        """-ln L of these experiments (in increasing order), and its derivatives. Infinite where L is zero."""
        likelihood, theta = self.likelihood, self.theta[toys]
        theta[:, likelihood.free] = free_values
        sums = likelihood.sums(len(toys), curvature=curvature)
        with np.errstate(all="ignore"):
            for layout, observed, x, work in zip(
                likelihood.layouts, self._observed, self._points, self._work, strict=True
            ):
                step = layout.step(theta, partial(_rows_of, x, toys), observed.stride)
                add_block(
                    layout.tables, step, observed, self._parabolas, toys, self.barrier, work, sums, _NO_ROWS
                )
            add_parabolas(theta, likelihood.slots, self._parabolas, toys, sums)
            if likelihood.model.constraints.has_curved_terms:
                totals = (sums.value, sums.gradient, sums.diagonal, sums.matrix)
                likelihood.model.constraints.add_curved_terms(
                    theta, self.experiments, toys, likelihood.slots, totals
                )
        sums.value[np.isnan(sums.value)] = np.inf
        self.theta[toys] = theta
        return sums


def _rows_of(x: Floats, toys: Integers) -> Floats:
    return x if len(toys) == len(x) else x[toys]
