"""Compiled sums: rates, -ln L, its gradient and its Gauss-Newton matrix, for a batch.

Binned and unbinned likelihoods are both the total rate minus sum(n ln rate). An unbinned row holds its
integral, then the guard points where the density must not be negative, then the events.
"""

import math
from typing import NamedTuple

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval._util.compiled import inlined, kernel
from rootpval._util.ordered import dot, dots, products
from rootpval.model.rate_kernels import Step, Tables, Work, fix_total_slopes, fix_totals, jacobian, rates
from rootpval.model.vectorised import log


class Observed(NamedTuple):
    """What a fit is made to, a row per experiment."""

    counts: Floats  # empty when unbinned
    sizes: Integers  # the used length of each row
    fixed: Floats  # a single row when all experiments share it
    walls: Flags  # the empty bins, or the guard points, whose rate has been seen below zero
    stride: int  # the padded length of a row, or 1 when binned
    binned: bool


class Barrier(NamedTuple):
    """A fraction of an event at each wall keeps a fit off it. One entry per experiment."""

    events: Floats
    walls: Integers  # how many are known


class Parabolas(NamedTuple):
    """Plain Gaussian constraints, and the bounds of those that are profiled. One entry per parameter."""

    columns: Integers  # in `global_normals`, or -1
    centres: Floats
    widths: Floats
    low: Floats
    high: Floats
    global_normals: Floats  # (experiments, global_normals)


class Sums(NamedTuple):
    """-ln L and its derivatives. The curvature is diagonal + matrix, or diagonal + rows^T rows."""

    value: Floats
    gradient: Floats
    diagonal: Floats
    matrix: Floats  # (experiments, free, free), lower triangle; or empty
    rows: Floats  # (experiments, bins, free); or empty
    bends: Floats


@inlined
def _profile(
    tables: Tables, theta: Floats, counts: Floats, parabolas: Parabolas, toy: int, work: Work
) -> None:
    """Set each bin's own Gaussian factor to its optimum, a root of a quadratic (Barlow and Beeston)."""
    for b in range(len(tables.profiled)):
        p = tables.profiled[b]
        if p < 0:
            continue
        scaled, rest, width = work.scaled[b], work.rate[b], parabolas.widths[p]
        best = parabolas.centres[p] + width * parabolas.global_normals[toy, parabolas.columns[p]]
        if scaled < 0 and rest == 0:  # A factor of zero must not hide a negative rate.
            work.rate[b] = scaled
            continue
        if scaled != 0:
            variance = (scaled * width) ** 2
            half = (scaled * best + rest - variance) / 2
            root = math.sqrt(half * half + counts[b] * variance)
            rate = half + root if half >= 0 else counts[b] * variance / (root - half)
            best += scaled * width**2 * (counts[b] / rate - 1) if rate > 0 else -rest / scaled - best
        theta[p] = min(max(best, parabolas.low[p]), parabolas.high[p])
        rate = rest + theta[p] * scaled
        work.rate[b] = 0.0 if abs(rate) < 1e-14 * abs(rest) else rate


@inlined
def _binned_terms(counts: Floats, work: Work) -> float:
    """Half the deviance, which keeps its digits at huge counts."""
    impossible = 0
    for b in range(len(counts)):  # Without branches, so that it vectorises.
        n, rate = counts[b], work.rate[b]
        impossible += not ((rate > 0) | ((rate == 0) & (n == 0)))
        inverse = 1 / rate if n > 0 else 0.0
        work.residual[b], work.root_weight[b] = rate - n + n * log(n * inverse, 0.0), inverse
    value = dot(work.residual[: len(counts)], 1.0)
    for b in range(len(counts)):
        n, inverse = counts[b], work.root_weight[b]
        work.residual[b], work.root_weight[b] = 1 - n * inverse, math.sqrt(n) * inverse
    return math.inf if impossible else value


@inlined
def _mark_walls(observed: Observed, toy: int, work: Work) -> int:
    """Returns how many are new."""
    walls, new = observed.walls[toy], 0
    for b in range(len(walls)):
        negative = (
            work.rate[b] < 0 and observed.counts[toy, b] == 0 if observed.binned else work.rate[1 + b] < 0
        )
        if negative and not walls[b]:
            walls[b] = True
            new += 1
    return new


@inlined
def _sum_of_logs(rate: Floats) -> float:
    """Logarithms are dear, so take those of products, unless one leaves the safe range."""
    total = 0.0
    for start in range(0, len(rate), 128):
        part = rate[start : start + 128]
        scale = 4 / (part[0] + part[len(part) // 3] + part[len(part) // 2] + part[-1])
        product = products((part,), scale)[0]
        if 1e-200 < product < 1e200:
            total += math.log(product) - len(part) * math.log(scale)
        else:
            for i in range(len(part)):
                total += math.log(part[i])
    return total


@inlined
def _unbinned_terms(walls: Flags, barrier: float, size: int, work: Work) -> float:
    start, value = 1 + len(walls), work.rate[0]
    work.residual[0], work.root_weight[0] = 1.0, 0.0
    for i in range(1, start):
        density, work.residual[i], work.root_weight[i] = work.rate[i], 0.0, 0.0
        if not density >= 0:
            return math.inf
        if barrier > 0 and walls[i - 1]:
            value -= barrier * math.log(density)
            work.residual[i], work.root_weight[i] = -barrier / density, math.sqrt(barrier) / density
    rate, residual, root_weight = (
        work.rate[start:size],
        work.residual[start:size],
        work.root_weight[start:size],
    )
    impossible = 0
    for i in range(len(rate)):
        impossible += not rate[i] > 0
        root_weight[i] = 1 / rate[i]
        residual[i] = -root_weight[i]
    return math.inf if impossible or not work.rate[0] >= 0 else value - _sum_of_logs(rate)


@inlined
def _add_curvature(work: Work, size: int, sums: Sums, t: int) -> None:
    """From the Jacobian, once that has been multiplied by the roots of the weights."""
    rows, free = work.jacobian, len(work.jacobian)
    if sums.rows.size:
        for b in range(size):
            for i in range(free):
                sums.rows[t, b, i] = rows[i, b]
    if not sums.matrix.size:
        return
    # Stretches of bins that fit the cache, and four products for each pass over a row.
    for start in range(0, size, 512):
        end = min(start + 512, size)
        for i in range(free):
            row, target, j = rows[i, start:end], sums.matrix[t, i], 0
            while j + 3 <= i:
                four = rows[j, start:end], rows[j + 1, start:], rows[j + 2, start:], rows[j + 3, start:]
                s0, s1, s2, s3 = dots(four, row)
                target[j], target[j + 1] = target[j] + s0, target[j + 1] + s1
                target[j + 2], target[j + 3] = target[j + 2] + s2, target[j + 3] + s3
                j += 4
            for k in range(j, i + 1):
                target[k] += dot(row, rows[k, start:])


@kernel
def add_block(
    tables: Tables,
    step: Step,
    observed: Observed,
    parabolas: Parabolas,
    toys: Integers,
    barrier: Barrier,
    work: Work,
    sums: Sums,
    only_rates: Floats,
) -> None:
    """Add one block's terms to `sums`, or write its rates if `only_rates` has rows."""
    for t in range(len(toys)):
        toy = toys[t]
        size, fixed = observed.sizes[toy], observed.fixed[toy if len(observed.fixed) > 1 else 0]
        rates(tables, step, t, fixed, work, observed.stride, size)
        if observed.binned and not len(only_rates):
            for b in range(size if barrier.walls[toy] else 0):
                if observed.walls[toy, b]:
                    observed.counts[toy, b] = barrier.events[toy]
            _profile(tables, step.theta[t], observed.counts[toy], parabolas, toy, work)
        fix_totals(tables, work, size, observed.binned)
        if len(only_rates):
            for i in range(size):
                only_rates[t, i] = work.rate[i]
            continue

        if observed.binned:
            sums.value[t] += _binned_terms(observed.counts[toy], work)
        else:
            sums.value[t] += _unbinned_terms(observed.walls[toy], barrier.events[toy], size, work)
        if not sums.value[t] < math.inf:
            barrier.walls[toy] += _mark_walls(observed, toy, work)
            continue
        if not len(work.jacobian):
            continue
        jacobian(tables, step, t, fixed, work, observed.stride, size, sums.bends[t])
        fix_total_slopes(tables, work, size, observed.binned)
        for b in range(len(tables.profiled)):
            p = tables.profiled[b]
            if p >= 0 and parabolas.low[p] < step.theta[t, p] < parabolas.high[p]:
                _release(work, b, step.theta[t, p], parabolas, p, toy)
        for i in range(len(work.jacobian)):
            row = work.jacobian[i, :size]
            sums.gradient[t, i] += dot(row, work.residual)
            for b in range(size):
                row[b] *= work.root_weight[b]
        _add_curvature(work, size, sums, t)


@inlined
def _release(work: Work, b: int, factor: float, parabolas: Parabolas, p: int, toy: int) -> None:
    """Allow for a profiled factor that follows the other parameters, which softens its bin."""
    spread = work.scaled[b] * parabolas.widths[p]
    if work.rate[b] == 0 and spread != 0:
        # The factor holds the rate at zero, so its constraint is all that the bin feels.
        pull = (factor - parabolas.centres[p]) / parabolas.widths[p] - parabolas.global_normals[
            toy, parabolas.columns[p]
        ]
        work.residual[b], work.root_weight[b] = -pull / spread, 1 / abs(spread)
    else:
        work.root_weight[b] /= math.sqrt(1 + (spread * work.root_weight[b]) ** 2)


@kernel
def add_parabolas(theta: Floats, slots: Integers, parabolas: Parabolas, toys: Integers, sums: Sums) -> None:
    """Add the plain Gaussian constraints, and with them the curvature of the morphs."""
    for t in range(len(toys)):
        for p in range(len(slots)):
            column = parabolas.columns[p]
            if column < 0:
                continue
            inverse = 1 / parabolas.widths[p]
            pull = (theta[t, p] - parabolas.centres[p]) * inverse - parabolas.global_normals[toys[t], column]
            sums.value[t] += pull * pull / 2
            slot = slots[p]
            if slot >= 0:
                sums.gradient[t, slot] += pull * inverse
                # The floor keeps the curvature positive.
                sums.diagonal[t, slot] += max(inverse**2 + sums.bends[t, slot], inverse**2 / 2)
