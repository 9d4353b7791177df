"""Large-sample formulas (Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727) to compare toys with."""

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats


def wilks_tail(q: Floats | float, degrees_of_freedom: int, one_sided: bool) -> Floats:
    """P(statistic >= q). With one parameter on the edge of its range, half the fits end there (Chernoff)."""
    q = np.maximum(q, 0)
    tail = special.chdtrc(degrees_of_freedom, q)
    if one_sided:
        tail = (tail + (special.chdtrc(degrees_of_freedom - 1, q) if degrees_of_freedom > 1 else 0)) / 2
    return np.where(q > 0, tail, 1.0)
