"""The Standard Model dilepton spectrum at 13 TeV, as fitted by ATLAS (arXiv:1903.06248)."""

from typing import Any, Literal

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.clockwork import COLLISION_ENERGY
from rootpval.errors import InputError
from rootpval.formula.expression import Expression
from rootpval.model.shapes.base import Shape, Values, Window, names_in, positive

_Z_MASS, _Z_WIDTH = 91.1876, 2.4952
# c, b, p0, p1, p2, p3
_FITS = {
    "ee": (1.0, 1.5, -12.38, -4.295, -0.9191, -0.0845),
    "mumu": (1 / 3, 11.8, -7.38, -4.132, -1.0637, -0.1022),
}


class Dilepton(Shape):
    """(1 - z^c)^b z^(p0 + p1 l + p2 l^2 + p3 l^3) times the Z's Breit-Wigner; z = x / 13 TeV, l = ln z."""

    def __init__(
        self,
        window: Window,
        *,
        flavour: Literal["ee", "mumu"] = "ee",
        c: Expression | None = None,
        b: Expression | None = None,
        p0: Expression | None = None,
        p1: Expression | None = None,
        p2: Expression | None = None,
        p3: Expression | None = None,
    ) -> None:
        if window[0] <= 0 or window[1] > COLLISION_ENERGY:
            raise InputError(
                f"Shape 'dilepton' needs a range in GeV, above 0 and up to {COLLISION_ENERGY:g}, "
                f"but found [{window[0]:g}, {window[1]:g}]."
            )
        self.coefficients = [
            Expression(default) if given is None else given
            for given, default in zip((c, b, p0, p1, p2, p3), _FITS[flavour], strict=True)
        ]
        self.parameters = names_in(*self.coefficients)

    def density(self, x: Floats, values: Values) -> Any:
        c, b, *powers = (coefficient.evaluate(values) for coefficient in self.coefficients)
        log = np.log(np.minimum(x / COLLISION_ENERGY, 1 - 1e-15))
        exponent = b * np.log(-np.expm1(positive(c) * log)) - np.log((x - _Z_MASS) ** 2 + _Z_WIDTH**2)
        factor, terms = log, []
        for power in powers:
            terms.append(power * factor)
            factor = factor * log
        # Terms that all toys share go first, while the sum is still one row.
        return np.exp(sum(sorted(terms, key=lambda term: term.shape[0]), exponent))
