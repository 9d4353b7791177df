"""Statistics for signals that repeat along the spectrum, such as a tower of gravitons.

Sums go through FFTs, sparse products and `einsum`. BLAS is avoided because its rounding depends on
the number of threads, and a toy must have the same value on every worker.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import InstanceOf, StrictBool
from scipy import fft, sparse

from rootpval import clockwork
from rootpval._util.arrays import Floats, Integers
from rootpval._util.tables import NonNegative, Positive
from rootpval.errors import InputError
from rootpval.statistics.base import Sum
from rootpval.statistics.context import Context
from rootpval.statistics.fourier import FourierSums
from rootpval.statistics.options import Interval, binned_channel, checked

MAX_PERIODS = 1_000_000
MAX_SCALOGRAM_BINS = 20_000

_CHUNK_VALUES = 32_768  # Complex numbers that stay in the cache.
_STEPS_PER_PEAK = 8  # A peak between two frequencies of the grid loses at most about 1.3%.
_SCALES_PER_OCTAVE = 12
_SMALLEST_SCALE = 2.0  # bins
_REACH = 7.0  # Scales from its centre at which a wavelet has fallen to 2e-11.


class _Residuals:
    """Counts less the null's expectation, in the bins of a channel whose centres lie in (lower, upper]."""

    def __init__(self, context: Context, channel: str | None, lower: float, upper: float) -> None:
        self.channel = binned_channel(context, channel)
        edges = context.edges[self.channel]
        centres = (edges[1:] + edges[:-1]) / 2
        self._bins = slice(*np.searchsorted(centres, [lower, upper], side="right"))
        self.centres = centres[self._bins]
        self.widths = np.diff(edges)[self._bins]
        self.background = context.null[self.channel][self._bins]
        if np.count_nonzero(self.background) < 2:
            raise InputError(
                f"needs two or more bins with background, but channel {self.channel!r} has "
                f"{np.count_nonzero(self.background)} between {max(lower, edges[0]):g} and "
                f"{min(upper, edges[-1]):g}."
            )

    def __call__(self, spectra: Mapping[str, Any]) -> Floats:
        residuals: Floats = np.asarray(spectra[self.channel])[..., self._bins] - self.background
        return residuals

    def apply(self, function: Callable[[Floats], Floats], spectra: Mapping[str, Any], size: int) -> Floats:
        """`function` of the residuals, a few toys at a time. It makes `size` numbers per toy."""
        counts = spectra[self.channel]
        step = max(8, _CHUNK_VALUES // size)
        values = np.empty(len(counts))
        for start in range(0, len(counts), step):
            values[start : start + step] = function(self({self.channel: counts[start : start + step]}))
        return values

    def phases(self, wave: Any, power: float, angle: float) -> Iterator[tuple[str, Sum]]:
        """|wave . residuals|^2 reaches `power` when the real part at some phase reaches its root."""
        count, root = 2 * math.ceil(math.pi / angle), math.sqrt(max(power, 0))
        for turn in np.exp(2j * math.pi * np.arange(count) / count):
            weights = (turn * wave).real
            least = root + float((weights * self.background).sum())
            yield self.channel, Sum(weights, least, int(self._bins.start))


def _threshold(context: Context, k: float | None) -> float:
    k = context.parameters.get("k", 0.0) if k is None else k
    if k < 0:
        raise InputError(f"the parameter k is {k:g}, but must not be negative.")
    return k


def _period(context: Context, k: float, m5: float | None, period: float | None) -> float:
    if period is not None:
        if m5 is not None:
            raise InputError("takes m5 or period, but has both.")
        return period
    m5 = context.parameters.get("m5") if m5 is None else m5
    if m5 is None or k == 0:
        raise InputError("needs a period: give that option, or k and m5 as options or parameters.")
    with np.errstate(all="ignore"):
        period = float(clockwork.period(k, np.float64(m5)))
    if not (m5 > 0 and 0 < period < math.inf):
        raise InputError(f"k = {k:g} and m5 = {m5:g} give no positive, finite period.")
    return period


def _squared(amplitudes: Any) -> Floats:
    squares: Floats = amplitudes.real**2 + amplitudes.imag**2
    return squares


def _every(step: float, size: int) -> Integers:
    """Indices about `step` apart, with the first and the last."""
    return np.linspace(0, size - 1, math.ceil((size - 1) / max(step, 1)) + 1).round().astype(np.int64)


class PowerSpectrum:
    """P(T) = |sum_i w_i d_i exp(2 pi i u_i / T)|^2 / (2 pi), with u = sqrt(m^2 - k^2).

    d_i is the count less the null's expectation, in the bin with centre m_i > k. The statistic is P at
    one period, or its largest value over a range. See arXiv:1711.08437.

    Parameters
    ----------
    k, m5
        The clockwork model that sets the period. They default to the parameters of those names.
        With no k at all, u is the observable itself.
    period
        In place of `m5`, in the units of the observable.
    periods
        [low, high], in place of one period.
    upper
        The largest bin centre to use.
    weighting
        w is 1 / sqrt(expected events) for "background", and 1 / parton luminosity for "luminosity".

    Attributes
    ----------
    periods
        The periods at which the statistic evaluates P, ascending.
    """

    @checked("power_spectrum")
    def __init__(
        self,
        context: InstanceOf[Context],
        *,
        channel: str | None = None,
        k: NonNegative | None = None,
        m5: Positive | None = None,
        period: Positive | None = None,
        periods: Interval | None = None,
        upper: Positive | None = None,
        weighting: Literal["background", "luminosity"] = "background",
    ) -> None:
        k = _threshold(context, k)
        self._residuals = bins = _Residuals(context, channel, k or -math.inf, upper or math.inf)
        self._u = np.sqrt((bins.centres - k) * (bins.centres + k)) if k else bins.centres
        if weighting == "background":
            divisor = np.sqrt(bins.background)
        elif bins.centres[0] > 0 and bins.centres[-1] < clockwork.COLLISION_ENERGY:
            divisor = clockwork.parton_luminosity(bins.centres)
        else:
            raise InputError("weighting by luminosity needs masses between 0 and 13000 GeV.")
        self._weights = 1 / (math.sqrt(2 * math.pi) * np.where(divisor > 0, divisor, np.inf))

        if periods is None:
            low = high = _period(context, k, m5, period)
        elif period is None and m5 is None:
            low, high = periods
        else:
            raise InputError("takes one of m5, period and periods, but has more.")
        steps = _STEPS_PER_PEAK * float(self._u[-1] - self._u[0]) * (1 / low - 1 / high)
        if not steps < MAX_PERIODS:
            raise InputError(
                f"periods from {low:g} need {steps:.3g} steps; the limit is {MAX_PERIODS:,}. "
                "Raise the lower end."
            )
        self.periods: Floats = 1 / np.linspace(1 / low, 1 / high, math.ceil(steps) + 1)
        if len(self.periods) == 1:
            self._wave = self._waves(low)
        else:
            self._sums = FourierSums(self._u, self._weights, 1 / self.periods)

    def __call__(self, spectra: Mapping[str, Any]) -> Floats:
        if len(self.periods) == 1:
            return self._residuals.apply(lambda d: self._project(d, self._wave), spectra, len(self._u))
        size = max(self._sums.size, len(self._u))
        return self._residuals.apply(lambda d: self._sums(d).max(axis=1) ** 2, spectra, size)

    def power(self, spectra: Mapping[str, Any], periods: Sequence[float] | Floats) -> Floats:
        """P(T), of shape (..., periods) for counts of shape (..., bins)."""
        residuals = self._residuals(spectra)
        return np.stack([self._project(residuals, self._waves(period)) for period in periods], axis=-1)

    def tail_sums(self, threshold: float, angle: float) -> Iterator[tuple[str, Sum]]:
        """As `Statistic.sums`, each with its channel."""
        variances = self._weights**2 * self._residuals.background
        u = self._u - np.average(self._u, weights=variances)
        step = angle / (2 * math.pi * math.sqrt(np.average(u**2, weights=variances)))
        span = 1 / self.periods[0] - 1 / self.periods[-1]
        for period in self.periods[_every(step / (span or step) * len(self.periods), len(self.periods))]:
            wave = self._weights * np.exp(2j * math.pi / period * u)
            yield from self._residuals.phases(wave, threshold, angle)

    def _waves(self, period: float) -> Floats:
        phase = 2 * math.pi / period * self._u
        waves: Floats = np.stack([np.cos(phase), np.sin(phase)]) * self._weights
        return waves

    @staticmethod
    def _project(residuals: Floats, waves: Floats) -> Floats:
        power: Floats = np.square(np.einsum("...i,ji->...j", residuals, waves)).sum(axis=-1)
        return power


def _morlet(offset: Any, scale: Any) -> Any:
    """a^(-1/2) conj(psi(offset / a)), for PyWavelets' cmor2.0-1.0."""
    t = offset / scale
    return np.exp(-t * (t / 2 + 2j * math.pi)) / np.sqrt(2 * math.pi * scale) * (np.abs(t) <= _REACH)


class Wavelet:
    """The Morlet transform W(a, b) of the counts less the null's expectation (arXiv:1907.03676).

    Scale a and position b count bins. |W|^2 is standardised: divided by its mean for Poisson counts
    under the null. The statistic is its largest value, or its sum along a model's ridge.

    Parameters
    ----------
    scales
        [low, high] in bins. By default from 2 to an eighth of the bins.
    ridge
        Sum over the bins above k, at the scale that equals the local spacing of the modes, wherever
        that lies within `scales`. Runs of up to a / 2 bins are represented by their middle.
    k, m5, period
        The model of the ridge, as for `PowerSpectrum`.
    upper
        The largest bin centre to use.

    Attributes
    ----------
    scales, centres
        The axes of the scalogram: scales in bins, twelve to an octave, and bin centres.
    """

    @checked("wavelet")
    def __init__(
        self,
        context: InstanceOf[Context],
        *,
        channel: str | None = None,
        scales: Interval | None = None,
        ridge: StrictBool = False,
        k: NonNegative | None = None,
        m5: Positive | None = None,
        period: Positive | None = None,
        upper: Positive | None = None,
    ) -> None:
        self._residuals = _Residuals(context, channel, -math.inf, upper or math.inf)
        self.centres = self._residuals.centres
        bins = len(self.centres)
        low, high = scales or (_SMALLEST_SCALE, max(_SMALLEST_SCALE, bins / 8))
        if low < _SMALLEST_SCALE or high > bins:
            raise InputError(f"scales is [{low:g}, {high:g}], but must lie within 2 to {bins} bins.")
        steps = np.arange(math.floor(_SCALES_PER_OCTAVE * math.log2(high / low) + 1e-9) + 1)
        self.scales: Floats = low * 2 ** (steps / _SCALES_PER_OCTAVE)
        self._ridge: Any = None
        if ridge:
            k = _threshold(context, k)
            self._ridge = self._ridge_matrix(k, _period(context, k, m5, period), low, high)
        elif (k, m5, period) != (None, None, None):
            raise InputError("k, m5 and period describe a ridge, so they need ridge = true.")
        elif bins > MAX_SCALOGRAM_BINS:
            raise InputError(f"can search {MAX_SCALOGRAM_BINS:,} bins, but has {bins:,}.")

    def __call__(self, spectra: Mapping[str, Any]) -> Floats:
        function = self._largest if self._ridge is None else self._along_ridge
        return self._residuals.apply(function, spectra, len(self.centres))

    def scalogram(self, spectra: Mapping[str, Any]) -> Floats:
        """Standardised |W|^2, of shape (..., scales, bins) for counts of shape (..., bins)."""
        return np.stack(list(self._moduli(self._residuals(spectra))), axis=-2) ** 2

    def tail_sums(self, threshold: float, angle: float) -> Iterator[tuple[str, Sum]]:
        """As `Statistic.sums`, each with its channel. The sum along a ridge has none."""
        if self._ridge is not None:
            return
        bins = np.arange(len(self.centres))
        # The wavelet turns by sqrt(2) pi per unit of ln a, and by 1 / (sqrt(2) a) per bin of position.
        step = angle / (math.sqrt(2) * math.pi) * _SCALES_PER_OCTAVE / math.log(2)
        for row in _every(step, len(self.scales)):
            scale, factors = self.scales[row], self._filters[row][1]
            for place in _every(angle * math.sqrt(2) * scale, len(bins)):
                wave = factors[place] * _morlet(bins - place, scale)
                yield from self._residuals.phases(wave, threshold, angle)

    def _largest(self, residuals: Floats) -> Floats:
        largest: Floats = np.max([modulus.max(axis=1) for modulus in self._moduli(residuals)], axis=0)
        return largest**2

    def _along_ridge(self, residuals: Floats) -> Floats:
        parts = self._ridge @ residuals.T
        total: Floats = np.einsum("it,it->t", parts, parts)
        return total

    def _moduli(self, residuals: Floats) -> Iterator[Floats]:
        """Standardised |W|, scale by scale."""
        size = 0
        for response, factor in self._filters:
            if len(response) != size:
                size = len(response)
                transform = fft.fft(residuals, size, workers=1)
            modulus = np.abs(fft.ifft(transform * response, overwrite_x=True, workers=1)[..., : len(factor)])
            modulus *= factor
            yield modulus

    @cached_property
    def _filters(self) -> list[tuple[Floats, Floats]]:
        """For each scale, the wavelet's frequency response and 1 / sqrt(mean |W|^2)."""
        from scipy.ndimage import correlate1d

        background = self._residuals.background
        filters = []
        for scale in self.scales:
            reach = min(int(_REACH * scale), len(background) - 1)
            offsets = np.arange(-reach, reach + 1)
            wavelet = _morlet(offsets, scale)
            wrapped = np.zeros(fft.next_fast_len(len(background) + reach, real=True), complex)
            wrapped[-offsets] = wavelet
            # Summed directly: an FFT's rounding would swamp the far tail of a falling spectrum.
            variance = correlate1d(background, _squared(wavelet), mode="constant")
            filters.append((fft.fft(wrapped, workers=1).real, self._inverse_root(variance)))
        return filters

    def _inverse_root(self, variance: Floats) -> Floats:
        """Zero where so little is expected that W would be rounding noise."""
        floor = 1e-20 * self._residuals.background.max()
        return 1 / np.sqrt(np.where(variance > floor, variance, np.inf))

    def _ridge_matrix(self, k: float, period: float, low: float, high: float) -> Any:
        """Rows that give the real and imaginary parts of W, scaled so that their squares add up."""
        centres, bins = self.centres, len(self.centres)
        slope = np.sqrt(1 - (k / np.maximum(centres, k)) ** 2) if k else 1.0  # dm / du
        spacing = period * slope / self._residuals.widths
        usable = (low <= spacing) & (spacing <= high)
        if not usable.any():
            raise InputError(
                f"for k = {k:g} and period {period:g}, the modes are {spacing.min():.3g} to "
                f"{spacing.max():.3g} bins apart, but the scales are {low:g} to {high:g} bins."
            )
        # |W|^2 is smooth over half a scale, so the cost need not grow with the scale.
        runs, start = [], 0
        while start < bins:
            length = int(spacing[start] / 2) if usable[start] else 0
            while length > 1 and not (start + length <= bins and usable[start : start + length].all()):
                length -= 1
            if length:
                runs.append((start + (length - 1) / 2, length))
            start += max(length, 1)
        middles, lengths = np.transpose(runs)
        scales = np.asarray(np.interp(middles, np.arange(bins), spacing))
        first = np.maximum(np.ceil(middles - _REACH * scales), 0).astype(int)
        sizes = np.minimum(middles + _REACH * scales + 1, bins).astype(int) - first
        rows = np.repeat(np.arange(len(runs)), sizes)
        columns = np.arange(len(rows)) + (first + sizes - np.cumsum(sizes))[rows]
        entries = _morlet(columns - middles[rows], scales[rows])
        variance = np.bincount(rows, _squared(entries) * self._residuals.background[columns]).astype(float)
        entries *= (np.sqrt(lengths) * self._inverse_root(variance))[rows]
        matrix = sparse.csr_array((entries, (rows, columns)), shape=(len(runs), bins))
        return sparse.vstack([matrix.real, matrix.imag], format="csr")
