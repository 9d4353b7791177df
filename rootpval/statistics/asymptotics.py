"""Large-sample formulas (Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727) to compare toys with."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats


@dataclass(frozen=True)
class Wilks:
    """A chi-square distribution. With a parameter on the edge of its range, half the fits end there."""

    degrees_of_freedom: int
    one_sided: bool

    def tail(self, q: Floats | float) -> Floats:
        """P(statistic >= q)."""
        q, freedom = np.maximum(q, 0), self.degrees_of_freedom
        tail = special.chdtrc(freedom, q)
        if self.one_sided:
            tail = (tail + (special.chdtrc(freedom - 1, q) if freedom > 1 else 0)) / 2
        return np.where(q > 0, tail, 1.0)

    def threshold(self, p: float) -> float:
        """The q with this tail."""
        from scipy import optimize

        highest = special.chdtri(self.degrees_of_freedom, p / 2)
        return float(optimize.brentq(lambda q: self.tail(q) - p, 0, highest))

    def median_significance(self, asimov_q: float) -> float | None:
        """With several degrees of freedom the Asimov value is not the median, so there is none."""
        log_p = special.log_ndtr(-math.sqrt(asimov_q)) + math.log(1 if self.one_sided else 2)
        z = float(-special.ndtri_exp(log_p))
        return z if self.degrees_of_freedom == 1 and math.isfinite(z) else None


def log_cls(q: float, root_asimov: float) -> float:
    """ln CLs for q-tilde (section 3.7), given the root of its value on the null's Asimov data."""
    if not root_asimov > 0:
        return 0.0
    pull = math.sqrt(q) if q <= root_asimov**2 else (q + root_asimov**2) / (2 * root_asimov)
    return float(special.log_ndtr(-pull)) - float(special.log_ndtr(root_asimov - pull))


def root_asimov_at_limits(level: float, sigmas: Floats) -> Floats:
    """The root of the Asimov q at which the expected CLs at these sigmas falls to `level` (section 4.3)."""
    return np.asarray(sigmas - special.ndtri(level * special.ndtr(sigmas)))
