"""Compiled loops for the shapes that NumPy cannot make fast. Imported only when one is used."""

import math

import numpy as np
from numba import njit
from scipy import special

from rootpval.arrays import Floats

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})

REACH = 7.0  # In sigmas. The 1e-12 of a line that lies further out is dropped.
_STEPS = 128
_CHUNK = 256


def _tail_table() -> Floats:
    """Cubic pieces of the Gaussian's upper tail, good to 2e-8 of its value and far faster than erfc."""
    z = np.arange(REACH * _STEPS + 2) / _STEPS
    tail, slope = special.ndtr(-z), -np.exp(-z * z / 2) / (math.sqrt(2 * math.pi) * _STEPS)
    rise, first, last = np.diff(tail), slope[:-1], slope[1:]
    return np.column_stack([tail[:-1], first, 3 * rise - 2 * first - last, first + last - 2 * rise])


TAIL_TABLE = _tail_table()


@kernel
def line_integrals(lines: Floats, edges: Floats, table: Floats) -> Floats:
    """Sum Gaussian lines over the bins near each.

    `lines` is (1 + K, 3, T, M): values and K derivatives of the area, mean and sigma of M lines in T
    toys. The result is (1 + K, T, bins).
    """
    layers, _, toys, count = lines.shape
    result = np.zeros((layers, toys, len(edges) - 1))
    zs, tails, heights = np.empty(len(edges)), np.empty(len(edges)), np.empty(len(edges))
    for toy in range(toys):
        for line in range(count):
            area, mean, sigma = lines[0, 0, toy, line], lines[0, 1, toy, line], lines[0, 2, toy, line]
            if not (sigma > 0 and math.isfinite(area + mean + sigma)):
                result[:, toy] = np.nan
                break
            first = max(np.searchsorted(edges, mean - REACH * sigma) - 1, 0)
            near = edges[first : np.searchsorted(edges, mean + REACH * sigma) + 1]
            inverse = 1 / sigma
            for i in range(len(near)):
                zs[i] = min(max((near[i] - mean) * inverse, -REACH), REACH)
                position = abs(zs[i]) * _STEPS
                piece = np.uint32(position)
                t = position - piece
                c1, c2, c3 = table[piece, 1], table[piece, 2], table[piece, 3]
                tail = table[piece, 0] + t * (c1 + t * (c2 + t * c3))
                tails[i] = tail if zs[i] < 0 else -tail
                heights[i] = -_STEPS * (c1 + t * (2 * c2 + 3 * t * c3))
            for i in range(len(near) - 1):
                tails[i] = tails[i + 1] - tails[i] + (1.0 if (zs[i] < 0) != (zs[i + 1] < 0) else 0.0)
            for layer in range(layers):
                out, by_area = result[layer, toy, first:], lines[layer, 0, toy, line]
                for i in range(len(near) - 1):
                    out[i] += by_area * tails[i]
                if layer:
                    by_mean = area * inverse * lines[layer, 1, toy, line]
                    by_sigma = area * inverse * lines[layer, 2, toy, line]
                    for i in range(len(near) - 1):
                        out[i] += heights[i] * (by_mean + by_sigma * zs[i])
                        out[i] -= heights[i + 1] * (by_mean + by_sigma * zs[i + 1])
    return result


@kernel
def line_density(lines: Floats, x: Floats) -> Floats:
    """The density (1 + K, T, N) of the same `lines` at `x` (1 or T, N), which is sorted in each row."""
    layers, _, toys, count = lines.shape
    result = np.zeros((layers, toys, x.shape[1]))
    for toy in range(toys):
        points = x[toy % len(x)]
        for line in range(count):
            area, mean, sigma = lines[0, 0, toy, line], lines[0, 1, toy, line], lines[0, 2, toy, line]
            if not (sigma > 0 and math.isfinite(area + mean + sigma)):
                result[:, toy] = np.nan
                break
            inverse = 1 / sigma
            first = np.searchsorted(points, mean - REACH * sigma)
            for i in range(first, np.searchsorted(points, mean + REACH * sigma)):
                z = (points[i] - mean) * inverse
                height = math.exp(-0.5 * z * z) * inverse * (1 / math.sqrt(2 * math.pi))
                result[0, toy, i] += area * height
                for layer in range(1, layers):
                    moved = lines[layer, 1, toy, line] * z + lines[layer, 2, toy, line] * (z * z - 1)
                    result[layer, toy, i] += height * (lines[layer, 0, toy, line] + area * inverse * moved)
    return result


@kernel
def faddeeva_series(
    u: Floats, y: Floats, length: float, coefficients: Floats, integrate: bool
) -> tuple[Floats, Floats, Floats]:
    """Sum Weideman's series at u (T, N) + i y (T,), a chunk at a time so that the loops vectorise."""
    real, imaginary = np.empty(u.shape), np.empty(u.shape)
    series = np.empty(u.shape if integrate else (0, 0))
    flat, shift = u.reshape(-1), np.repeat(y + length, u.shape[1])
    work = np.empty((6, _CHUNK))
    inverse_re, inverse_im, twice_re, norm, last, before = (
        work[0],
        work[1],
        work[2],
        work[3],
        work[4],
        work[5],
    )
    for start in range(0, len(flat), _CHUNK):
        us, poles = flat[start : start + _CHUNK], shift[start : start + _CHUNK]
        size = len(us)
        for i in range(size):
            scale = 1 / (poles[i] * poles[i] + us[i] * us[i])
            inverse_re[i], inverse_im[i] = poles[i] * scale, us[i] * scale
            twice_re[i] = 4 * length * inverse_re[i] - 2
            norm[i] = 1 - 4 * length * (poles[i] - length) * scale
        for integral in range(1 + integrate):
            # A real polynomial at complex Z needs only this real recurrence in 2 Re Z and |Z|^2.
            last[:size], before[:size] = 0.0, 0.0
            for k in range(len(coefficients) - 1, -1, -2):
                high = coefficients[k] / (k + 1 if integral else 1)
                low = coefficients[k - 1] / (k if integral else 1)
                for i in range(size):
                    before[i] = high + twice_re[i] * last[i] - norm[i] * before[i]
                    last[i] = low + twice_re[i] * before[i] - norm[i] * last[i]
            if integral:
                out = series.reshape(-1)[start:]
                for i in range(size):
                    out[i] = 2 * inverse_im[i] * last[i]
                continue
            out, out_im = real.reshape(-1)[start:], imaginary.reshape(-1)[start:]
            for i in range(size):
                a, b = inverse_re[i], inverse_im[i]
                p_re, p_im = last[i] - 0.5 * twice_re[i] * before[i], 2 * length * b * before[i]
                q_re, q_im = 2 * (p_re * a - p_im * b) + 1 / math.sqrt(math.pi), 2 * (p_re * b + p_im * a)
                out[i], out_im[i] = q_re * a - q_im * b, q_re * b + q_im * a
    return real, imaginary, series
