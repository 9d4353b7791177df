"""Compiled rates and their derivatives for one experiment.

A rate is a sum over samples of factor * (row + morphs) * bin factors. `Tables` says where each piece
is, so a new model compiles nothing. Rows lie in two pools: those that stay the same during a fit, and
those that were evaluated for this step.
"""

import math
from typing import NamedTuple

from rootpval._util.arrays import Floats, Integers
from rootpval._util.compiled import inlined
from rootpval._util.ordered import dot

# Columns of Tables.samples. The last five start a range that ends at the next sample's entry.
FIRST_BIN, BINS, VARIES, ROW, WORK, FACTORS, NORMS, MORPHS, DERIVATIVES, BIN_FACTORS = range(10)


class Tables(NamedTuple):
    """A block of channels as arrays. Offsets count bins or, when unbinned, whole rows."""

    samples: Integers  # (samples + 1, 10)
    scales: Floats  # the constant part of each sample's factor
    factors: Integers  # columns of Step.factors
    factor_starts: Integers  # where each factor's derivatives start in Step.factor_slopes
    factor_slots: Integers
    norms: Integers  # parameters
    norm_coefficients: Floats  # six of the polynomial, ln(up), ln(down), the polynomial's reach
    morphs: Integers  # parameter, row of the odd part, row of the even part
    morph_coefficients: Floats  # the reach of the even part's polynomial, and three of it
    derivatives: Integers  # slot, row
    bin_factors: Integers  # starts in bin_parameters
    bin_parameters: Integers  # a parameter or -1
    profiled: Integers  # per bin, the parameter that is solved for in place, or -1
    totals: Integers  # first bin, end and number of events, for channels of a fixed size
    slots: Integers  # each parameter's place among the free ones, or -1


class Step(NamedTuple):
    """What changes between evaluations, a row per experiment."""

    theta: Floats
    factors: Floats
    factor_slopes: Floats
    varying: Floats


class Work(NamedTuple):
    """Scratch space for one experiment."""

    rate: Floats
    scaled: Floats  # the part of the rate that the profiled parameter multiplies
    residual: Floats  # d(-ln L)/d(rate)
    root_weight: Floats
    content: Floats  # per sample and bin, with morphs
    gain: Floats  # per sample and bin, the product of the bin factors
    sample_factors: Floats
    norm_slopes: Floats
    jacobian: Floats  # (free parameters, bins)


@inlined
def fill(target: Floats, value: float) -> None:
    for i in range(len(target)):
        target[i] = value


@inlined
def _add(target: Floats, scale: float, row: Floats, gain: Floats) -> None:
    """target += scale * row * gain, where an empty gain stands for ones."""
    if len(gain):
        for i in range(len(target)):
            target[i] += scale * row[i] * gain[i]
    else:
        for i in range(len(target)):
            target[i] += scale * row[i]


@inlined
def _norm_factor(alpha: float, c: Floats) -> tuple[float, float]:
    """An interpolated factor, and the derivative of its logarithm."""
    if abs(alpha) >= c[8]:
        slope = c[6] if alpha > 0 else -c[7]
        return math.exp(alpha * slope), slope
    value, slope = c[5], 0.0
    for k in range(4, -1, -1):
        value, slope = value * alpha + c[k], slope * alpha + value
    value, slope = value * alpha + 1, slope * alpha + value
    return value, slope / value


@inlined
def _even_part(alpha: float, c: Floats) -> tuple[float, float, float]:
    """The smoothed |alpha| of a morph, and its first two derivatives."""
    if abs(alpha) >= c[0]:
        return abs(alpha), math.copysign(1.0, alpha), 0.0
    a2 = alpha * alpha
    return (
        a2 * (c[1] + a2 * (c[2] + c[3] * a2)),
        alpha * (2 * c[1] + a2 * (4 * c[2] + 6 * c[3] * a2)),
        2 * c[1] + a2 * (12 * c[2] + 30 * c[3] * a2),
    )


@inlined
def _pieces(
    tables: Tables, s: int, fixed: Floats, varying: Floats, work: Work, stride: int, size: int
) -> tuple[int, int, Floats, Floats, Floats]:
    """A sample's first bin, length, nominal row, morphed row and gain."""
    this, following = tables.samples[s], tables.samples[s + 1]
    n = this[BINS] if this[BINS] else size
    at, own = this[ROW] * stride, this[WORK] * stride
    row = varying[at : at + n] if this[VARIES] else fixed[at : at + n]
    content = work.content[own : own + n] if following[MORPHS] > this[MORPHS] else row
    gain = work.gain[own : own + (n if following[BIN_FACTORS] > this[BIN_FACTORS] else 0)]
    return this[FIRST_BIN], n, row, content, gain


@inlined
def rates(tables: Tables, step: Step, t: int, fixed: Floats, work: Work, stride: int, size: int) -> None:
    """Fill work.rate, leaving in work.scaled the part that waits for its profiled factor."""
    theta = step.theta[t]
    fill(work.rate[:size], 0.0)
    fill(work.scaled[: len(tables.profiled)], 0.0)
    for s in range(len(tables.scales)):
        this, following = tables.samples[s], tables.samples[s + 1]
        factor = tables.scales[s]
        for k in range(this[NORMS], following[NORMS]):
            value, work.norm_slopes[k] = _norm_factor(theta[tables.norms[k]], tables.norm_coefficients[k])
            factor *= value
        work.sample_factors[s] = factor
        for k in range(this[FACTORS], following[FACTORS]):
            factor *= step.factors[t, tables.factors[k]]

        first, n, row, content, gain = _pieces(tables, s, fixed, step.varying[t], work, stride, size)
        if following[MORPHS] > this[MORPHS]:
            for i in range(n):
                content[i] = row[i]
        for k in range(this[MORPHS], following[MORPHS]):
            alpha = theta[tables.morphs[k, 0]]
            bend = _even_part(alpha, tables.morph_coefficients[k])[0]
            if (
                n == stride == 1
            ):  # Workspaces have thousands of these, and slices would cost more than the sum.
                content[0] += alpha * fixed[tables.morphs[k, 1]] + bend * fixed[tables.morphs[k, 2]]
                continue
            odd, even = fixed[tables.morphs[k, 1] * stride :], fixed[tables.morphs[k, 2] * stride :]
            for i in range(n):
                content[i] += alpha * odd[i] + bend * even[i]

        rate = work.rate[first : first + n]
        if not len(gain):
            if factor != 0:
                _add(rate, factor, content, gain)
            continue
        for i in range(n):
            product, waits = 1.0, False
            for k in range(this[BIN_FACTORS], following[BIN_FACTORS]):
                p = tables.bin_parameters[tables.bin_factors[k] + i]
                if p >= 0 and p == tables.profiled[first + i]:
                    waits = True
                elif p >= 0:
                    product *= theta[p]
            gain[i] = product
            if waits:
                work.scaled[first + i] += factor * content[i] * product
            else:
                rate[i] += factor * content[i] * product


@inlined
def _add_bin_factors(
    tables: Tables, s: int, theta: Floats, factor: float, content: Floats, gain: Floats, jacobian: Floats
) -> None:
    """Complete the gain with the profiled factors, and differentiate by the other bin factors."""
    first = tables.samples[s, FIRST_BIN]
    start, end = tables.samples[s, BIN_FACTORS], tables.samples[s + 1, BIN_FACTORS]
    for k in range(start, end):
        for i in range(len(gain)):
            p = tables.bin_parameters[tables.bin_factors[k] + i]
            if p >= 0 and p == tables.profiled[first + i]:
                gain[i] *= theta[p]
            elif p >= 0 and tables.slots[p] >= 0:
                others = factor * content[i]
                for j in range(start, end):
                    other = tables.bin_parameters[tables.bin_factors[j] + i]
                    others *= theta[other] if j != k and other >= 0 else 1.0
                jacobian[tables.slots[p], first + i] += others


@inlined
def jacobian(
    tables: Tables, step: Step, t: int, fixed: Floats, work: Work, stride: int, size: int, bends: Floats
) -> None:
    """Fill work.jacobian, and add to `bends` the second derivative of -ln L that the morphs cause."""
    theta, varying, rows = step.theta[t], step.varying[t], work.jacobian
    for slot in range(len(rows)):
        fill(rows[slot, :size], 0.0)
    for s in range(len(tables.scales)):
        this, following = tables.samples[s], tables.samples[s + 1]
        first, n, _, content, gain = _pieces(tables, s, fixed, varying, work, stride, size)
        factor = work.sample_factors[s]
        for k in range(this[FACTORS], following[FACTORS]):
            factor *= step.factors[t, tables.factors[k]]
        _add_bin_factors(tables, s, theta, factor, content, gain, rows)

        for k in range(this[FACTORS], following[FACTORS]):
            others = work.sample_factors[s]
            for j in range(this[FACTORS], following[FACTORS]):
                others *= step.factors[t, tables.factors[j]] if j != k else 1.0
            for j in range(
                tables.factor_starts[tables.factors[k]], tables.factor_starts[tables.factors[k] + 1]
            ):
                slope = others * step.factor_slopes[t, j]
                if slope != 0:
                    _add(rows[tables.factor_slots[j], first : first + n], slope, content, gain)
        if factor == 0:
            continue
        for k in range(this[NORMS], following[NORMS]):
            slot = tables.slots[tables.norms[k]]
            if slot >= 0:
                _add(rows[slot, first : first + n], factor * work.norm_slopes[k], content, gain)
        for k in range(this[DERIVATIVES], following[DERIVATIVES]):
            row = varying[tables.derivatives[k, 1] * stride :]
            _add(rows[tables.derivatives[k, 0], first : first + n], factor, row, gain)
        if following[MORPHS] == this[MORPHS]:
            continue
        residual, pulls = work.residual[first : first + n], content  # The morphed row has served its turn.
        for i in range(n):
            pulls[i] = residual[i] * gain[i] if len(gain) else residual[i]
        for k in range(this[MORPHS], following[MORPHS]):
            slot = tables.slots[tables.morphs[k, 0]]
            if slot < 0:
                continue
            _, slope, bend = _even_part(theta[tables.morphs[k, 0]], tables.morph_coefficients[k])
            if n == stride == 1:
                one_odd, one_even = fixed[tables.morphs[k, 1]], fixed[tables.morphs[k, 2]]
                rows[slot, first] += (factor * gain[0] if len(gain) else factor) * (
                    one_odd + slope * one_even
                )
                bends[slot] += bend * factor * (pulls[0] * one_even)
                continue
            odd, even = fixed[tables.morphs[k, 1] * stride :], fixed[tables.morphs[k, 2] * stride :]
            target = rows[slot, first : first + n]
            for i in range(n):
                scale = factor * gain[i] if len(gain) else factor
                target[i] += scale * (odd[i] + slope * even[i])
            bends[slot] += bend * factor * dot(pulls, even)


@inlined
def _total(row: Floats, binned: bool) -> float:
    """An unbinned row starts with its integral."""
    return dot(row, 1.0) if binned else float(row[0])


@inlined
def fix_totals(tables: Tables, work: Work, size: int, binned: bool) -> None:
    """Scale channels of a fixed size to it. The factor is left in work.scaled, at the first bin."""
    for k in range(len(tables.totals)):
        first = tables.totals[k, 0]
        rate = work.rate[first : tables.totals[k, 1] if binned else size]
        total = _total(rate, binned)
        work.scaled[first] = scale = tables.totals[k, 2] / total if total > 0 else math.nan
        for i in range(len(rate)):
            rate[i] *= scale


@inlined
def fix_total_slopes(tables: Tables, work: Work, size: int, binned: bool) -> None:
    """Carry `fix_totals` through to the Jacobian."""
    for k in range(len(tables.totals)):
        first, end = tables.totals[k, 0], tables.totals[k, 1] if binned else size
        rate, scale = work.rate[first:end], work.scaled[first]
        for slot in range(len(work.jacobian)):
            row = work.jacobian[slot, first:end]
            share = _total(row, binned) / tables.totals[k, 2]
            for i in range(len(row)):
                row[i] = scale * (row[i] - share * rate[i])
