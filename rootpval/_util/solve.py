"""Many one-dimensional equations at once."""

from collections.abc import Callable

import numpy as np

from rootpval._util.arrays import Floats


def solve_increasing(
    function: Callable[[Floats], Floats],
    target: Floats | float,
    start: Floats,
    most: Floats | float,
    rtol: float,
) -> Floats:
    """The x in (0, most] at which each increasing, positive function reaches its target.

    Secant steps on logarithms suit functions that are nearly powers of x. NaN counts as too far. Where
    the target is out of reach, the answer is the largest x that was seen to fall short.
    """
    x = np.minimum(start, most)
    short, over = np.zeros_like(x), np.full_like(x, np.inf)
    last_x, last_miss = np.full_like(x, np.nan), np.full_like(x, np.nan)
    with np.errstate(all="ignore"):
        for _ in range(60):
            miss = np.log(np.maximum(function(x), 0) / target)
            short, over = np.where(miss < 0, x, short), np.where(miss < 0, over, x)
            solved = np.abs(miss) <= rtol
            done = solved | (short >= most) | (over < short * (1 + rtol / 100))
            if done.all():
                break
            power = (miss - last_miss) / np.log(x / last_x)
            # The first step takes the function for linear. On a plateau, x at least doubles or halves.
            unknown = np.where(np.isnan(last_x), 1.0, np.minimum(np.abs(miss) / 0.7, 1))
            power = np.where(np.isfinite(power) & (power > 0), power, unknown)
            guess = x * np.exp(np.clip(np.nan_to_num(-miss / power, nan=-2.0), -7, 7))
            halfway = np.where(short > 0, np.sqrt(short * over), over / 8)
            guess = np.where((guess > short) & (guess < over), guess, halfway)
            last_x, last_miss = x, miss
            x = np.where(done, x, np.minimum(guess, most))
    return np.where(solved, x, short)
