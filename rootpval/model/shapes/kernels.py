"""Compiled loops for the shapes that NumPy cannot make fast. Imported only when one is used."""

import math

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats
from rootpval._util.compiled import inlined, kernel
from rootpval._util.ordered import fma
from rootpval.model.vectorised import polynomial_near

REACH = 7.0  # In sigmas. The 1e-12 of a line that lies further out on each side is dropped.
LANES = 8

# Calls to exp and erfc would stop the loops from vectorising. These are good to 1e-11 of the value.
_ROOT_OF_HEIGHT = polynomial_near(
    lambda square: np.exp(-square / 64) / (2 * math.pi) ** (1 / 64), 9, [0, REACH**2]
)
_TAIL_OVER_HEIGHT = polynomial_near(
    lambda t: math.sqrt(math.pi / 2) * special.erfcx((4 / t - 4) / math.sqrt(2)), 13, [4 / (4 + REACH), 1]
)


@inlined
def _height(z: float) -> float:
    """The unit Gaussian within its reach, as the 32nd power of a polynomial."""
    result = 0.0
    for k in range(len(_ROOT_OF_HEIGHT)):
        result = fma(result, z * z, _ROOT_OF_HEIGHT[k])
    for _ in range(5):
        result *= result
    return result


@inlined
def _tail_over_height(t: float) -> float:
    """At t = 4 / (4 + |z|)."""
    result = 0.0
    for k in range(len(_TAIL_OVER_HEIGHT)):
        result = fma(result, t, _TAIL_OVER_HEIGHT[k])
    return result


@inlined
def _seek(points: Floats, index: int, x: float) -> int:
    """The number of sorted `points` below x. Lines come in order, so it is near the last `index`."""
    while index > 0 and points[index - 1] >= x:
        index -= 1
    while index < len(points) and points[index] < x:
        index += 1
    return index


@kernel
def line_integrals(lines: Floats, edges: Floats, work: Floats, result: Floats) -> None:
    """Add Gaussian lines to the bins near each.

    `lines` is (1 + K, 3, T, M): values and K derivatives of the area, mean and sigma of M lines in T
    toys. `result` is (1 + K, T, bins), and `work` is (5, bins + LANES).
    """
    layers, _, toys, count = lines.shape
    zs, ts, tails, heights, shares = work[0], work[1], work[2], work[3], work[4]
    start = stop = 0
    for toy in range(toys):
        for line in range(count):
            area, mean, sigma = lines[0, 0, toy, line], lines[0, 1, toy, line], lines[0, 2, toy, line]
            if not (sigma > 0 and math.isfinite(area + mean + sigma)):
                result[:, toy] = np.nan
                break
            start, stop = _seek(edges, start, mean - REACH * sigma), _seek(edges, stop, mean + REACH * sigma)
            first, inverse = max(start - 1, 0), 1 / sigma
            near = edges[first : stop + 1]
            for i in range(len(near)):
                zs[i] = min(max((near[i] - mean) * inverse, -REACH), REACH)
                ts[i] = 4 / (4 + abs(zs[i]))
            # Whole vectors, which are quicker than a remainder done one by one.
            for i in range((len(near) + LANES - 1) // LANES * LANES):
                heights[i] = _height(zs[i])
                tail = heights[i] * _tail_over_height(ts[i])
                tails[i] = tail if zs[i] < 0 else -tail
            out = result[0, toy, first:]
            for i in range(len(near) - 1):
                shares[i] = 1.0 if (zs[i] < 0) != (zs[i + 1] < 0) else 0.0
                shares[i] += tails[i + 1] - tails[i]
                out[i] += area * shares[i]
            for layer in range(1, layers):
                out, by_area = result[layer, toy, first:], lines[layer, 0, toy, line]
                by_mean = area * inverse * lines[layer, 1, toy, line]
                by_sigma = area * inverse * lines[layer, 2, toy, line]
                for i in range(len(near) - 1):
                    inflow = heights[i] * (by_mean + by_sigma * zs[i])
                    out[i] += by_area * shares[i] + inflow - heights[i + 1] * (by_mean + by_sigma * zs[i + 1])


@kernel
def line_density(lines: Floats, x: Floats, heights: Floats, result: Floats) -> None:
    """Add the same `lines` to the density (1 + K, T, N) at `x` (1 or T, N), which is sorted in each row."""
    layers, _, toys, count = lines.shape
    start = stop = 0
    for toy in range(toys):
        points = x[toy % len(x)]
        for line in range(count):
            area, mean, sigma = lines[0, 0, toy, line], lines[0, 1, toy, line], lines[0, 2, toy, line]
            if not (sigma > 0 and math.isfinite(area + mean + sigma)):
                result[:, toy] = np.nan
                break
            start = _seek(points, start, mean - REACH * sigma)
            stop = _seek(points, stop, mean + REACH * sigma)
            near, out, inverse = points[start:stop], result[0, toy, start:], 1 / sigma
            for i in range(len(near)):
                heights[i] = _height((near[i] - mean) * inverse) * inverse
                out[i] += area * heights[i]
            for layer in range(1, layers):
                out, by_area = result[layer, toy, start:], lines[layer, 0, toy, line]
                by_mean = area * inverse * lines[layer, 1, toy, line]
                by_sigma = area * inverse * lines[layer, 2, toy, line]
                for i in range(len(near)):
                    z = (near[i] - mean) * inverse
                    out[i] += heights[i] * (by_area + by_mean * z + by_sigma * (z * z - 1))


def _weideman(terms: int) -> tuple[float, Floats]:
    """L and the coefficients of p in w(z) = 2 p(Z) / (L - iz)^2 + 1 / (sqrt(pi) (L - iz)).

    Here Z = (L + iz) / (L - iz) (Weideman's rational series). It is used in place of SciPy's `wofz`
    because it is several times faster and has a closed integral.
    """
    length = math.sqrt(terms / math.sqrt(2))
    angles = np.arange(1 - 2 * terms, 2 * terms) * (math.pi / (2 * terms))
    t = length * np.tan(angles / 2)
    waves = np.cos(np.outer(np.arange(1, terms + 1), angles))
    return length, waves @ (np.exp(-t * t) * (length**2 + t * t)) / (4 * terms)


_TERMS = 40
WEIDEMAN_LENGTH, _SERIES = _weideman(_TERMS)
_INTEGRATED_SERIES = _SERIES / np.arange(1, _TERMS + 1)


@inlined
def _series(coefficients: Floats, u: float, pole: float) -> tuple[float, float, float, float]:
    """1 / (L - iz) and a polynomial in Z, each as real and imaginary part. `pole` is L + Im z."""
    scale = 1 / (pole * pole + u * u)
    twice_real = 4 * WEIDEMAN_LENGTH * pole * scale - 2
    norm = 1 - 4 * WEIDEMAN_LENGTH * (pole - WEIDEMAN_LENGTH) * scale
    # A real polynomial at complex Z needs only this real recurrence in 2 Re Z and |Z|^2.
    last = before = 0.0
    for k in range(_TERMS):
        last, before = fma(twice_real, last, fma(-norm, before, coefficients[_TERMS - 1 - k])), last
    return pole * scale, u * scale, last, before


@kernel
def faddeeva(u: Floats, y: Floats, result: Floats) -> None:
    """At u (T, N) + i y (T,): Re w, Im w and, if `result` has a third layer, the first term's integral."""
    for toy in range(len(u)):
        row, pole = u[toy], y[toy] + WEIDEMAN_LENGTH
        real, imaginary = result[0, toy], result[1, toy]
        for i in range(len(row)):
            a, b, last, before = _series(_SERIES, row[i], pole)
            p_re, p_im = last - (2 * WEIDEMAN_LENGTH * a - 1) * before, 2 * WEIDEMAN_LENGTH * b * before
            q_re, q_im = 2 * (p_re * a - p_im * b) + 1 / math.sqrt(math.pi), 2 * (p_re * b + p_im * a)
            real[i], imaginary[i] = q_re * a - q_im * b, q_re * b + q_im * a
        if len(result) > 2:
            integral = result[2, toy]
            for i in range(len(row)):
                _, b, last, _ = _series(_INTEGRATED_SERIES, row[i], pole)
                integral[i] = 2 * b * last
