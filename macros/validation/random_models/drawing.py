"""The random choices that the families share, and the placing of the observed value."""

import math
from dataclasses import dataclass

import numpy as np
from exact_tails import PRIOR_SCORES, Tail, Unsuitable, enumerated
from scipy import special, stats

import rootpval

INF = math.inf
LARGEST_P, SMALLEST_P = 1e-3, 1e-30
LARGEST_ERROR = 0.01
SIDES = {"excess": (0, INF), "deficit": (-INF, 0), "both": (-INF, INF)}
PRIORS = ("normal", "lognormal", "gamma", "truncated", "half_normal", "scipy", "uniform")
_FIT_NOISE = 1e-3  # Five times the distance within which a fitted statistic ties.


@dataclass(frozen=True)
class Model:
    """The tables of an analysis, with its true p and the relative error of that."""

    tables: dict
    p: float
    error: float

    def analysis(self) -> rootpval.Analysis:
        return rootpval.Analysis(**self.tables)


@dataclass(frozen=True)
class _TruncatedNormal:
    """Around 1, between two scores. SciPy's loses the upper quantiles beyond 8 sigma."""

    first: float
    last: float
    width: float

    def ppf(self, q: np.ndarray) -> np.ndarray:
        return 1 + self.width * special.ndtri(special.ndtr(self.first) + q * self._inside())

    def isf(self, q: np.ndarray) -> np.ndarray:
        return 1 - self.width * special.ndtri(special.ndtr(-self.last) + q * self._inside())

    def _inside(self) -> float:
        return special.ndtr(self.last) - special.ndtr(self.first)


@dataclass
class Draw:
    """Random numbers for one model, and the p to aim at."""

    rng: np.random.Generator
    p: float
    wider: bool
    p_is_given: bool

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def scale(self, low: float, high: float, size: int | None = None):
        """Even in the logarithm. A wider draw goes a factor 2 beyond both ends."""
        beyond = math.log(2) if self.wider else 0
        values = np.exp(self.rng.uniform(math.log(low) - beyond, math.log(high) + beyond, size))
        return values if size else float(values)

    def integer(self, low: int, high: int) -> int:
        """Both ends included. A wider draw goes half as far again."""
        return int(self.rng.integers(low, (high + high // 2 if self.wider else high) + 1))

    def no_deeper_than(self, smallest: float) -> None:
        """Squeeze the range of p, for a model whose tail ends there."""
        if smallest >= LARGEST_P:
            raise Unsuitable
        if self.p_is_given:
            self.p = max(self.p, smallest)
        elif smallest > SMALLEST_P:
            depth = math.log(self.p / LARGEST_P) / math.log(SMALLEST_P / LARGEST_P)
            self.p = LARGEST_P * (smallest / LARGEST_P) ** depth

    def falling(self, bins: int, first: tuple[float, float], last: tuple[float, float]) -> np.ndarray:
        """A rough exponential spectrum, whose ends lie in these ranges."""
        return np.geomspace(self.scale(*first), self.scale(*last), bins) * self.rng.uniform(0.8, 1.2, bins)

    def prior(self, kinds: tuple[str, ...] = PRIORS, scores: np.ndarray = PRIOR_SCORES):
        """The table of a positive factor whose nominal value is 1, and its quantiles at `scores`."""
        width, kind = self.scale(0.03, 0.7), self.choice(*kinds)
        low, high = max(0, 1 - width * self.uniform(0.5, 3)), 1 + width * self.uniform(0.5, 5)
        if kind == "lognormal":
            table, prior = {"lognormal": math.exp(width)}, stats.lognorm(width)
        elif kind == "gamma":
            count = max(1, round(width**-2))
            table, prior = {"gamma": {"count": count, "tau": count}}, stats.gamma(count + 1, scale=1 / count)
        elif kind == "uniform":
            table, prior = {"uniform": True, "range": [low, high]}, stats.uniform(low, high - low)
        elif kind == "scipy":
            table = {"prior": {"name": "weibull_min", "c": 1 + 1 / width}}
            prior = stats.weibull_min(1 + 1 / width)
        else:
            low, high = {"normal": (0, INF), "half_normal": (1, INF), "truncated": (low, high)}[kind]
            table = {"normal": width, "range": [low, high]}
            prior = _TruncatedNormal((low - 1) / width, (high - 1) / width, width)
        below, above = special.ndtr(scores[scores < 0]), special.ndtr(-scores[scores >= 0])
        return {"value": 1} | table, np.maximum(np.r_[prior.ppf(below), prior.isf(above)], 0)

    def at_threshold(self, tables: dict, tail: Tail) -> Model:
        """The model without data, with an observed value near the wanted p and clear of ties."""
        low, high = tail.crossing(self.p)
        tie = _tie(tables, low)
        step = 2 * (tail.resolution + tie)
        found = []
        for t in [low - i * step for i in (1, 2, 4, 8)] + [high + step]:
            p, error = tail.with_error(t, tie)
            if self._accepts(p, error):
                found.append((error, t, p))
                if error < LARGEST_ERROR / 3:
                    break
        if not found:
            raise Unsuitable
        error, t, p = min(found)
        test = tables["test"] | {"observed": _sign(tables) * t}
        return Model(tables | {"test": test}, p, error)

    def at_data(self, tables: dict, tail: Tail, observed: float) -> Model:
        """The model whose tables hold data, which give this value of the tail's variable."""
        tie = _tie(tables, observed)
        p, error = tail.with_error(observed - 1.001 * (tail.resolution + tie), tie)
        if not self._accepts(p, error):
            raise Unsuitable
        return Model(tables, p, error)

    def at_outcome(self, tables: dict, joint: tuple, y: np.ndarray, resolution: float = 0.0) -> Model:
        """For an enumerated channel "bins" whose toys do not depend on the data. Half get data."""
        counts, weights, omitted = joint
        y = _sign(tables) * y
        tail = enumerated(y, weights, resolution=resolution, omitted=omitted)
        if self.choice(True, False):
            return self.at_threshold(tables, tail)
        row = np.argmin(np.where(y >= tail.crossing(self.p)[0], y, INF))
        channel = tables["channels"]["bins"] | {"data": histogram(counts[row])}
        return self.at_data(tables | {"channels": {"bins": channel}}, tail, y[row])

    def _accepts(self, p: float, error: float) -> bool:
        largest = LARGEST_P if self.p <= LARGEST_P else 3 * self.p
        return SMALLEST_P <= p <= largest and error <= LARGEST_ERROR


def _sign(tables: dict) -> int:
    return -1 if tables["test"].get("tail") == "left" else 1


def _tie(tables: dict, y: float) -> float:
    fitted = tables["test"].get("statistic", "likelihood_ratio") in ("likelihood_ratio", "saturated")
    return _FIT_NOISE * fitted + 1e-8 * max(abs(y), 1)


def histogram(counts) -> dict:
    return {"counts": [float(count) for count in counts]}


def template(counts, **keys) -> dict:
    return {"template": histogram(counts), **keys}


def counting(**expected) -> dict:
    """A channel of one bin, with a sample for each keyword."""
    return {"samples": {name: {"expected": value} for name, value in expected.items()}}


def spectrum(background, **samples) -> dict:
    """The one channel "bins"."""
    return {"bins": {"samples": {"background": template(background), **samples}}}


def strength(side: str = "excess") -> dict:
    return {"value": 0, "range": list(SIDES[side])}


def tables_of(channels: dict, parameters: dict | None = None, **test) -> dict:
    return {"parameters": parameters or {}, "channels": channels, "test": test}
