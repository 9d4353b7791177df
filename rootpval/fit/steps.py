"""Compiled Newton steps with bounds, a line search and secant corrections.

Nothing in the likelihood stops the rate of an empty bin at zero. Once a trial crosses such a wall, a fraction
of an event there acts as a logarithmic barrier, which is lowered in stages (Fiacco and McCormick, 1968).
"""

import math
from typing import NamedTuple

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval._util.compiled import inlined, kernel
from rootpval._util.ordered import dot, fma
from rootpval.model.likelihood_kernels import Barrier, Sums
from rootpval.model.rate_kernels import fill

FRESH, SEARCHING, CONVERGED, STALLED, IMPOSSIBLE = range(5)
MEMORY = 6
# In events. The minimum with a barrier lies this much above the true one, for each wall that it leans on.
_FIRST_BARRIER, _LAST_BARRIER, _LOWERING = 0.02, 1e-6, 0.1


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
    walls: Integers  # how many the barrier covers
    lowered: Flags  # whether the step is the first since the barrier was lowered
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
def _reduced(value: float, row: Floats, other: Floats, length: int) -> float:
    """`value` minus a dot product. Vectors would have to wait for short rows that were only just written."""
    if length > 12:
        return value - dot(row[:length], other)
    for k in range(length):
        value = fma(-row[k], other[k], value)
    return value


@inlined
def _cholesky(a: Floats) -> None:
    """In place, with the inverse of each pivot on the diagonal. Degenerate directions get a small pivot."""
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = _reduced(a[i, j], a[i], a[j], j) * a[j, j]
        a[i, i] = 1 / math.sqrt(max(_reduced(a[i, i], a[i], a[i], i), 1e-12 * a[i, i]))


@inlined
def _substitute(a: Floats, x: Floats) -> None:
    for i in range(len(a)):
        x[i] = _reduced(x[i], a[i], x, i) * a[i, i]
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
        # So do very stiff ones, whose steps would be lost in rounding.
        rows = sums.rows[t]
        fill(scratch.scaled, 0.0)
        for b in range(len(rows)):
            for i in range(len(x)):
                scratch.scaled[i] += rows[b, i] ** 2
        for i in range(len(x)):
            pivot = max(diagonal[i], 1e-7 * scratch.scaled[i])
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
    near = (
        state.status[toy] == SEARCHING and state.value[toy] - sums.value[t] < 0.3 and not state.lowered[toy]
    )
    k = state.remembered[toy] % MEMORY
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
def _blame(sums: Sums, t: int, state: State, toy: int) -> bool:
    """Learn from a small overshoot how stiff its main cause is. Returns whether that is news."""
    worst, curvature, most = 0, 0.0, 0.0
    for i in range(state.x.shape[1]):
        move, change = state.trial[toy, i] - state.x[toy, i], sums.gradient[t, i] - state.gradient[toy, i]
        if move * change > most:
            worst, curvature, most = i, change / move, move * change
    if not 0 < most < 4:
        return False
    known = state.stiffness[toy, worst]
    state.stiffness[toy, worst] = max(known, curvature)
    return bool(curvature > 100 * known)


@inlined
def _lost_its_slope(sums: Sums, t: int, state: State, toy: int, low: Floats, high: Floats) -> bool:
    """Whether the trial has landed on a bound that it could never leave, as a squared coupling's zero is."""
    for i in range(len(low)):
        trial = state.trial[toy, i]
        if trial == 0 and (low[i] == 0 or high[i] == 0) and state.x[toy, i] != 0 and sums.gradient[t, i] == 0:
            return bool(state.gradient[toy, i] != 0)
    return False


@inlined
def _hides_a_rate(theta: Floats, before: Floats, reach: Floats) -> bool:
    """Whether a profiled factor has collapsed. It does so for any rate, however wild, and never recovers."""
    collapsed = 0
    for i in range(len(theta)):
        collapsed += (theta[i] < before[i] - reach[i]) & (theta[i] < before[i] / 2)
    return collapsed > 0


@inlined
def _is_rounding(state: State, toy: int) -> bool:
    """Whether what a stalled fit has left to gain is negligible, or lies in the last digits of its point."""
    noise = 0.0
    for i in range(state.x.shape[1]):
        noise += 1e-14 * abs(state.gradient[toy, i] * state.x[toy, i])
    return bool(state.gain[toy] < 1e-4 + min(noise, 0.1))


@inlined
def _lower_barrier(state: State, barrier: Barrier, toy: int, tolerance: float) -> bool:
    """Returns False if there is none, or if it is low enough."""
    if barrier.events[toy] <= max(0.15 * tolerance, _LAST_BARRIER):
        return False
    barrier.events[toy] *= _LOWERING
    state.lowered[toy] = True
    return True


@inlined
def _next_length(state: State, toy: int, fall: float, barrier: float) -> float:
    """The share of the next step to try first, after a trial that lowered the value by `fall`."""
    length = state.length[toy]
    if state.status[toy] == FRESH:
        return 1.0
    # Beating the parabola means climbing out of a logarithm, where plain steps only double.
    if length >= 1 and fall > 1.3 * state.gain[toy] > 0.3 * (barrier if barrier else 1.0):
        return float(3 * length)
    # In a curved valley, the next step will be cut short too.
    return float(2 * length) if length < 0.35 else 1.0


@kernel
def advance(
    sums: Sums,
    toys: Integers,
    theta: Floats,
    state: State,
    barrier: Barrier,
    low: Floats,
    high: Floats,
    reach: Floats,
    tolerance: float,
    trusting: float,
    scratch: Scratch,
) -> None:
    """Judge each experiment's trial point by `sums`, and either finish or choose the next.

    A fit ends when its next step promises less than `tolerance`, or less than `trusting` if the last one
    kept its promise. The value then includes that gain. `reach` is how far each profiled factor may collapse.
    """
    for t in range(len(toys)):
        toy, value = toys[t], sums.value[t]
        fresh, length, events = state.status[toy] == FRESH, state.length[toy], barrier.events[toy]
        slope, fall = length * dot(state.gradient[toy], state.step[toy]), state.value[toy] - value
        # Lowering a barrier needs the distance to each wall within a tenth.
        enough = 0.003 * events if events else tolerance
        damped = sums.matrix.size > 0 and not events  # A barrier's curvature is no measure for damping.
        if not fresh and value < math.inf and _lost_its_slope(sums, t, state, toy, low, high):
            length *= 0.7
        elif not fresh and value < state.value[toy] and _hides_a_rate(theta[toy], state.theta[toy], reach):
            length *= 0.3
        elif value < math.inf and (fresh or fall >= -1e-4 * slope):
            if damped:
                _damp(sums, t, state, toy, length, fall < 1)
            if not events and length == 1 and abs(fall - state.gain[toy]) < 0.1 * state.gain[toy]:
                enough = trusting
            length = _next_length(state, toy, fall, events)
            _accept(sums, t, state, toy, theta[toy])
            gain = state.gain[toy] = _plan_step(sums, t, state, toy, low, high, scratch)
            if fresh and state.lowered[toy]:  # This share takes each rate down as far as the barrier went.
                for i in range(len(low)):
                    state.step[toy, i] *= _LOWERING
            state.lowered[toy] = fresh and state.lowered[toy]
            if not -1e-9 <= gain * (1 + 30 * damped * state.damping[toy]) < enough:
                state.status[toy] = SEARCHING if 0 < gain < math.inf else STALLED
            elif _lower_barrier(state, barrier, toy, tolerance):
                state.status[toy], length = FRESH, 0.0
            else:
                state.status[toy] = CONVERGED
                state.value[toy] -= gain
        elif fresh and length == 0:
            length = -0.01  # The best point lies on the new wall itself, so back away from it.
        elif fresh:
            state.status[toy] = IMPOSSIBLE
        elif length > 1:
            length = 1.0
        elif barrier.walls[toy] > state.walls[toy]:
            barrier.events[toy] = events if events else _FIRST_BARRIER
            state.walls[toy], state.lowered[toy] = barrier.walls[toy], False
            state.status[toy], length = FRESH, 0.0
        elif value < math.inf and damped and _blame(sums, t, state, toy):
            state.status[toy], length = FRESH, 0.0
        elif -slope < 1e-3 * enough:
            state.status[toy] = CONVERGED if _is_rounding(state, toy) else STALLED
            if state.status[toy] == CONVERGED and _lower_barrier(state, barrier, toy, tolerance):
                state.status[toy], length = FRESH, 0.0
        elif value == math.inf:
            length *= 0.4
        else:
            length *= min(max(slope / (2 * (fall + slope)), 0.1), 0.5)
        state.length[toy] = length
        for i in range(len(low)):
            state.trial[toy, i] = min(max(state.x[toy, i] + length * state.step[toy, i], low[i]), high[i])
