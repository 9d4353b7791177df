"""How parameters act on a sample: plain data, and the interpolations that it names.

An interpolation is a polynomial within some reach of 0, and simple beyond. The kernel is driven by its
coefficients, so a new one is an entry in one of the two tables here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.formula.expression import Expression
from rootpval.model.shapes import Shape


@dataclass(frozen=True)
class NormFactor:
    """A factor on the whole sample (HistFactory normfactor and lumi)."""

    expression: Expression


@dataclass(frozen=True)
class NormSystematic:
    """Positive factors at parameter = +1 and -1 (HistFactory normsys)."""

    parameter: str
    up: float
    down: float
    interpolation: str = "code4"


@dataclass(frozen=True)
class ShapeSystematic:
    """Parameter-free shapes at parameter = +1 and -1 (HistFactory histosys)."""

    parameter: str
    up: Shape
    down: Shape
    interpolation: str = "code4p"


@dataclass(frozen=True)
class BinFactors:
    """Per bin, the parameter that multiplies it, or None (HistFactory staterror, shapesys, shapefactor)."""

    names: tuple[str | None, ...]


Modifier = NormFactor | NormSystematic | ShapeSystematic | BinFactors


def _code4(up: Floats, down: Floats) -> tuple[float, Floats]:
    """The polynomial that meets the exponentials at +1 and -1 in value, slope and curvature."""
    powers, high, low = np.arange(1, 7), np.log(up), np.log(down)
    derivatives = enumerate([powers**0, powers, powers * (powers - 1)])
    at_ends = [factor * sign ** (powers - order) for order, factor in derivatives for sign in (1.0, -1.0)]
    targets = [up - 1, down - 1, up * high, -down * low, up * high**2, down * low**2]
    return 1.0, np.einsum("ij,jk->ki", np.linalg.inv(at_ends), targets)


# From arrays of up and down, the reach and rows of c1 to c6. At the parameter a, the factor is
# 1 + c1 a + ... + c6 a^6 within the reach, and up^a or down^-a beyond it.
NORM_INTERPOLATIONS: dict[str, Callable[[Floats, Floats], tuple[float, Floats]]] = {"code4": _code4}

# The reach, c2, c4 and c6. A bin moves by a (up - down) / 2 + f(a) ((up + down) / 2 - nominal),
# where f is c2 a^2 + c4 a^4 + c6 a^6 within the reach, and |a| beyond it.
SHAPE_INTERPOLATIONS = {"code4p": (1.0, 15 / 8, -10 / 8, 3 / 8)}


def norm_coefficients(systematics: Sequence[NormSystematic]) -> Floats:
    """For each systematic, a row of c1 to c6, ln(up), ln(down) and the reach."""
    ends = np.array([(s.up, s.down) for s in systematics], dtype=np.float64).reshape(-1, 2)
    rows = np.empty((len(ends), 9))
    rows[:, 6:8] = np.log(ends)
    for name in {s.interpolation for s in systematics}:
        which = [s.interpolation == name for s in systematics]
        rows[which, 8], rows[which, :6] = NORM_INTERPOLATIONS[name](*ends[which].T)
    return rows
