"""Fourier sums over unevenly spaced points, at the cost of an FFT."""

import math

import numpy as np
from scipy import fft, sparse, special

from rootpval._util.arrays import Floats

_SPREAD = 12  # Grid points that share one input point; the sums are then good to about 1e-10.
_SHAPE = 0.75 * math.pi * _SPREAD  # Of the window, for a grid twice as fine as the band needs.


class FourierSums:
    """|sum_i w_i d_i exp(2 pi i f u_i)| at two or more evenly spaced frequencies f, in descending order.

    This is a non-uniform FFT. Each point is spread over an even grid with a Kaiser-Bessel window,
    whose known transform is divided out afterwards.
    """

    def __init__(self, u: Floats, weights: Floats, frequencies: Floats) -> None:
        count = len(frequencies)
        middle = count // 2
        step = (frequencies[0] - frequencies[-1]) / (count - 1)
        self.size: int = fft.next_fast_len(2 * count + _SPREAD)
        u = u - u[0]
        position = (u * step * self.size)[:, None]
        points = np.ceil(position - _SPREAD / 2) + np.arange(_SPREAD)
        window = special.i0(_SHAPE * np.sqrt(np.maximum(1 - (2 * (points - position) / _SPREAD) ** 2, 0)))
        # The first term centres the band on zero. The second moves it to the start of the FFT's output.
        turns = (u * frequencies[middle])[:, None] + points * middle / self.size
        entries = window * weights[:, None] * np.exp(2j * math.pi * turns)
        where = (points.astype(int).ravel() % self.size, np.repeat(np.arange(len(u)), _SPREAD))
        self._spreading = sparse.csr_array((entries.ravel(), where), shape=(self.size, len(u)))
        root = np.sqrt(_SHAPE**2 - (math.pi * _SPREAD * (np.arange(count) - middle) / self.size) ** 2)
        self._correction = root / (_SPREAD * np.sinh(root))

    def __call__(self, d: Floats) -> Floats:
        """Shape (toys, frequencies), for `d` of shape (toys, points)."""
        sums = fft.fft((self._spreading @ d.T).T, workers=1)[:, : len(self._correction)]
        moduli: Floats = np.abs(sums) * self._correction
        return moduli
