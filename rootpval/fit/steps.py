"""Compiled Newton steps with bounds, a line search and secant corrections."""

import math
from typing import NamedTuple

from rootpval._util.arrays import Floats, Integers
from rootpval._util.compiled import inlined, kernel
from rootpval._util.ordered import dot
from rootpval.model.likelihood_kernels import Sums

FRESH, SEARCHING, CONVERGED, STALLED, IMPOSSIBLE = range(5)
MEMORY = 6
_FORGETS = -1


class State(NamedTuple):
    """The progress of each fit, a row per experiment."""

    status: Integers
    trial: Floats
    x: Floats  # the best point so far
    theta: Floats  # the same, with the parameters that are held or profiled
    value: Floats
    gradient: Floats
    step: Floats
    length: Floats  # the share of the step that the trial takes
    gain: Floats  # how far the value should fall over the whole step
    moves: Floats  # (experiments, MEMORY, free): recent changes of x
    changes: Floats  # and of the gradient
    remembered: Integers
    damping: Floats
    stiffness: Floats  # the largest curvature that each parameter has had of late


class Scratch(NamedTuple):
    factor: Floats  # a Cholesky factor
    moving: Floats  # 1 for a parameter that the step may move, 0 for one that a bound holds
    inverse: Floats  # of the diagonal, when solving in the space of bins
    scaled: Floats
    direction: Floats
    in_bins: Floats
    shares: Floats  # (2, MEMORY)


@inlined
def _cholesky(a: Floats) -> None:
    """In place, with the inverse of each pivot on the diagonal. Degenerate directions get a small pivot."""
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - dot(a[i, :j], a[j])) * a[j, j]
        a[i, i] = 1 / math.sqrt(max(a[i, i] - dot(a[i, :i], a[i]), 1e-12 * a[i, i]))


@inlined
def _substitute(a: Floats, x: Floats) -> None:
    for i in range(len(a)):
        x[i] = (x[i] - dot(a[i, :i], x)) * a[i, i]
    for i in range(len(a) - 1, -1, -1):
        x[i] *= a[i, i]
        solved, row = x[i], a[i]
        for j in range(i):
            x[j] -= row[j] * solved


@inlined
def _flat_curvature(gradient: float, x: float) -> float:
    """For a parameter with no curvature: what makes its step as large as its own size."""
    return abs(gradient) / max(abs(x), 1.0) + 1e-100


@inlined
def _factorise(sums: Sums, t: int, x: Floats, scratch: Scratch) -> None:
    a, moving, diagonal = scratch.factor, scratch.moving, sums.diagonal[t]
    if sums.matrix.size:
        for i in range(len(a)):
            for j in range(i):
                a[i, j] = sums.matrix[t, i, j] * moving[i] * moving[j]
            pivot = sums.matrix[t, i, i] * (1 + 1e-11) + diagonal[i]
            a[i, i] = pivot if pivot > 0 else _flat_curvature(sums.gradient[t, i], x[i])
    else:
        # Woodbury's identity needs a diagonal, which free parameters borrow from their own curvature.
        rows = sums.rows[t]
        for i in range(len(x)):
            pivot = diagonal[i]
            if pivot == 0:
                for b in range(len(rows)):
                    pivot += 1e-7 * rows[b, i] ** 2
            scratch.inverse[i] = moving[i] / (
                pivot if pivot > 0 else _flat_curvature(sums.gradient[t, i], x[i])
            )
        for b in range(len(a)):
            for i in range(len(x)):
                scratch.scaled[i] = rows[b, i] * scratch.inverse[i]
            for c in range(b + 1):
                a[b, c] = dot(scratch.scaled, rows[c])
            a[b, b] += 1
    _cholesky(a)


@inlined
def _solve(sums: Sums, t: int, scratch: Scratch, x: Floats) -> None:
    if sums.matrix.size:
        _substitute(scratch.factor, x)
        return
    rows = sums.rows[t]
    for i in range(len(x)):
        x[i] *= scratch.inverse[i]
    for b in range(len(rows)):
        scratch.in_bins[b] = dot(x, rows[b])
    _substitute(scratch.factor, scratch.in_bins)
    for b in range(len(rows)):
        share = scratch.in_bins[b]
        for i in range(len(x)):
            x[i] -= share * rows[b, i] * scratch.inverse[i]


@inlined
def _direction(sums: Sums, t: int, state: State, toy: int, scratch: Scratch) -> None:
    """Minus the inverse curvature times the gradient.

    The Gauss-Newton matrix leaves out a term that grows with the residuals. Recent steps supply it, by
    the two-loop recursion of L-BFGS (Nocedal, Math. Comp. 35 (1980) 773).
    """
    d, moving, count = scratch.direction, scratch.moving, state.remembered[toy]
    for i in range(len(d)):
        d[i] = -state.gradient[toy, i] * moving[i]
    oldest = max(0, count - MEMORY)
    for age in range(count - 1, oldest - 1, -1):
        k = age % MEMORY
        move, change, held = state.moves[toy, k], state.changes[toy, k], 0
        for i in range(len(d)):
            held += (move[i] != 0) & (moving[i] == 0)
        bend = dot(move, change)
        scratch.shares[0, k] = 1 / bend if bend > 0 and held == 0 else 0.0
        scratch.shares[1, k] = share = scratch.shares[0, k] * dot(move, d)
        for i in range(len(d)):
            d[i] -= share * change[i] * moving[i]
    _solve(sums, t, scratch, d)
    for age in range(oldest, count):
        k = age % MEMORY
        share = scratch.shares[1, k] - scratch.shares[0, k] * dot(state.changes[toy, k], d)
        for i in range(len(d)):
            d[i] += share * state.moves[toy, k, i]


@inlined
def _plan_step(
    sums: Sums, t: int, state: State, toy: int, low: Floats, high: Floats, scratch: Scratch
) -> float:
    """Follow the Newton direction, holding each parameter that meets a bound. Returns the predicted gain."""
    x, step, gradient, d = state.x[toy], state.step[toy], state.gradient[toy], scratch.direction
    for i in range(len(x)):
        pressed = (x[i] <= low[i] and gradient[i] >= 0) or (x[i] >= high[i] and gradient[i] <= 0)
        scratch.moving[i], step[i] = 0.0 if pressed else 1.0, 0.0
    gain, remaining = 0.0, 1.0
    while True:
        _factorise(sums, t, x, scratch)
        _direction(sums, t, state, toy, scratch)
        share, blocked = 1.0, -1
        for i in range(len(x)):
            if d[i] != 0:
                room = ((high[i] if d[i] > 0 else low[i]) - x[i] - step[i]) / (remaining * d[i])
                if room < share:
                    share, blocked = max(room, 0.0), i
        for i in range(len(x)):
            step[i] += share * remaining * d[i]
        gain -= remaining**2 * share * (1 - share / 2) * dot(gradient, d)
        if blocked < 0:
            return gain
        # Overshooting a little lets the clip land on the bound exactly.
        step[blocked] = ((high[blocked] if d[blocked] > 0 else low[blocked]) - x[blocked]) * (1 + 1e-12)
        scratch.moving[blocked], remaining = 0.0, remaining * (1 - share)


@inlined
def _accept(sums: Sums, t: int, state: State, toy: int, theta: Floats) -> None:
    near = state.status[toy] == SEARCHING and state.value[toy] - sums.value[t] < 0.3
    k = state.remembered[toy] % MEMORY
    if state.remembered[toy] != _FORGETS:
        state.remembered[toy] = state.remembered[toy] + 1 if near else 0
    for i in range(state.x.shape[1]):
        state.moves[toy, k, i] = state.trial[toy, i] - state.x[toy, i]
        state.changes[toy, k, i] = sums.gradient[t, i] - state.gradient[toy, i]
        state.x[toy, i], state.gradient[toy, i] = state.trial[toy, i], sums.gradient[t, i]
    for i in range(len(theta)):
        state.theta[toy, i] = theta[i]
    state.value[toy] = sums.value[t]


@inlined
def _damp(sums: Sums, t: int, state: State, toy: int, length: float, near: bool) -> None:
    """Levenberg and Marquardt's remedy for steps that are cut short, as few events' scores cause."""
    if 0 < length < 0.35:
        state.damping[toy] = min(max(4 * state.damping[toy], 0.03), 3.0)
    elif length >= 1:
        state.damping[toy] *= 0.3
    for i in range(sums.matrix.shape[1]):
        # A lone event's score vanishes at the optimum, where the true curvature does not.
        own = sums.matrix[t, i, i]
        stiffness = state.stiffness[toy, i] = max(own, 0.7 * state.stiffness[toy, i]) if near else own
        sums.diagonal[t, i] += state.damping[toy] * stiffness + max(0.3 * stiffness - own, 0.0)


@inlined
def _lost_its_slope(sums: Sums, t: int, state: State, toy: int, low: Floats, high: Floats) -> bool:
    """Whether the trial has landed on a bound that it could never leave, as a squared coupling's zero is."""
    for i in range(len(low)):
        trial = state.trial[toy, i]
        if trial == 0 and (low[i] == 0 or high[i] == 0) and state.x[toy, i] != 0 and sums.gradient[t, i] == 0:
            return bool(state.gradient[toy, i] != 0)
    return False


@kernel
def advance(
    sums: Sums,
    toys: Integers,
    theta: Floats,
    state: State,
    caution: Integers,
    low: Floats,
    high: Floats,
    tolerance: float,
    trusting: float,
    scratch: Scratch,
) -> None:
    """Judge each experiment's trial point by `sums`, and either finish or choose the next.

    A fit ends when its next step promises less than `tolerance`, or less than `trusting` if the last one
    kept its promise. The value then includes that gain.
    """
    for t in range(len(toys)):
        toy, value = toys[t], sums.value[t]
        fresh, length = state.status[toy] == FRESH, state.length[toy]
        slope = length * dot(state.gradient[toy], state.step[toy])
        if not fresh and value < math.inf and _lost_its_slope(sums, t, state, toy, low, high):
            length *= 0.7
        elif value < math.inf and (fresh or value <= state.value[toy] + 1e-4 * slope):
            # Beating the parabola means climbing out of a logarithm, where plain steps only double.
            outrun = not fresh and length >= 1 and state.value[toy] - value > 1.3 * state.gain[toy] > 0.3
            as_promised = (
                length == 1 and abs(state.value[toy] - value - state.gain[toy]) < 0.1 * state.gain[toy]
            )
            _damp(sums, t, state, toy, length, state.value[toy] - value < 1)
            _accept(sums, t, state, toy, theta[toy])
            gain = state.gain[toy] = _plan_step(sums, t, state, toy, low, high, scratch)
            state.status[toy], length = SEARCHING, 3 * length if outrun else 1.0
            if -1e-9 <= gain * (1 + 30 * state.damping[toy]) < (trusting if as_promised else tolerance):
                state.status[toy] = CONVERGED
                state.value[toy] -= gain
            elif not 0 < gain < math.inf:
                state.status[toy] = STALLED
        elif fresh:
            state.status[toy] = IMPOSSIBLE
        elif length > 1:
            length = 1.0
        elif value == math.inf and caution[toy] < 1 + (length < 1e-3):
            caution[toy], state.status[toy], length = caution[toy] + 1, FRESH, 0.0
        elif value == math.inf and state.remembered[toy] > 0:
            # The secants have unlearnt the curvature that keeps a rate from crossing zero.
            state.remembered[toy], state.status[toy], length = _FORGETS, FRESH, 0.0
        elif -slope < 1e-3 * tolerance:
            state.status[toy] = STALLED
        elif value == math.inf:
            length *= 0.4
        else:
            length *= min(max(-slope / (2 * (value - state.value[toy] - slope)), 0.1), 0.5)
        state.length[toy] = length
        for i in range(len(low)):
            state.trial[toy, i] = min(max(state.x[toy, i] + length * state.step[toy, i], low[i]), high[i])
