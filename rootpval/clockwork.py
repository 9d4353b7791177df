"""The graviton tower of Clockwork Gravity (arXiv:1711.08437) at a 13 TeV proton collider.

Masses are in GeV and cross-sections in fb. The formulas also accept `Dual` numbers.
"""

import csv
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.tables import at
from rootpval.errors import InputError
from rootpval.formula.dual import chain, value_of

COLLISION_ENERGY = 13_000.0
MAX_MODES = 100_000

_PLANCK_MASS = 2.435e18
_FB_TIMES_GEV2 = 3.894e11
_LEPTONS = {"ee": 0.000511, "mumu": 0.10566, "tautau": 1.77686}
_QUARKS = (0.0022, 0.0047, 0.095, 1.27, 4.18, 172.5)
_W, _Z, _HIGGS = 80.379, 91.1876, 125.0
# Coefficients of 1, ln(1 - z), l, l^2 and l^3 in ln L, with z = m / 13 TeV and l = ln z.
_GLUON_FIT = (-5.65873, 12.49493, -5.26974, -0.16176, 0.00204)
_QUARK_FIT = (-2.82914, 12.34613, -3.20369, -0.07763, -0.00929)
_COLUMNS = ("mass_gev", "L_gg", "L_uubar", "L_ddbar")

Luminosity = Callable[[Any], Any]


@dataclass(frozen=True)
class Tower:
    """The modes n = 1, 2, ..., one entry of each array per mode.

    Attributes
    ----------
    mass, width
        In GeV.
    cross_section
        For production, in fb.
    branching_ratios
        By final state: ee, mumu, tautau, neutrinos, quarks, gluons, photons, WW, ZZ, hh and cascades.
    """

    mass: Floats
    width: Floats
    cross_section: Floats
    branching_ratios: Mapping[str, Floats]


def parton_luminosity(mass: Any) -> Any:
    """L_gg + (4/3)(L_uubar + L_ddbar) for one ordering of the beams, and 0 from 13 TeV up.

    A fit to MSTW2008 LO that is good to 1% between 200 and 7000 GeV.
    """
    reachable = mass < COLLISION_ENERGY
    z = np.where(reachable, mass / COLLISION_ENERGY, 0.5)
    log, rest = np.log(z), np.log1p(-z)
    gluons, quarks = (
        np.exp(c0 + c1 * rest + log * (c2 + log * (c3 + log * c4)))
        for c0, c1, c2, c3, c4 in (_GLUON_FIT, _QUARK_FIT)
    )
    return (gluons + 4 / 3 * quarks) * reachable


def _table_cells(text: str) -> list[tuple[int, list[str]]]:
    """The header and the rows below it that hold something, in lower case and with their line numbers."""
    lines = text.lower().split("\n")
    for delimiter in ",;\t ":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        for start, (_, header) in enumerate(rows):
            if all(header.count(column.lower()) == 1 for column in _COLUMNS):
                # A comment needs its space, since a spreadsheet's "#N/A" is a broken cell.
                below = [(n, row) for n, row in rows[start + 1 :] if any(row) and row[0][:2].strip() != "#"]
                return [rows[start], *below]
    raise InputError(f"no line names each of the columns {', '.join(_COLUMNS)} once, in UTF-8 text.")


def _table_row(cells: list[str], header: list[str]) -> list[float]:
    # With a cell too many or too few, the others may stand under the wrong names.
    if any(cells[len(header) :]) or any(header[len(cells) :]):
        raise InputError(f"has {len(cells)} cells, but the header has {len(header)}.")
    numbers = []
    for column in _COLUMNS:
        cell = cells[header.index(column.lower())]
        try:
            numbers.append(float(cell))
        except ValueError:
            raise InputError(f"{column} is {cell!r:.40}, but needs a number such as 1234.5.") from None
        if not 0 <= numbers[-1] < math.inf:
            raise InputError(f"{column} is {cell}, but must be finite and not negative.")
    if not any(numbers[1:]):
        raise InputError("all luminosities are 0. End the table before this mass.")
    return numbers


def _table_rows(text: str) -> Floats:
    """The numbers of a table of luminosities, of shape (rows, 4)."""
    (_, header), *below = _table_cells(text)
    rows: list[list[float]] = []
    for line, cells in below:
        with at(f"line {line}"):
            previous = rows[-1][0] if rows else 0.0
            rows.append(_table_row(cells, header))
            if rows[-1][0] <= previous:
                raise InputError(f"the masses must be rising, but {rows[-1][0]:g} follows {previous:g}.")
    if len(rows) < 2:
        raise InputError("needs two or more rows of numbers.")
    return np.array(rows)


class LuminosityTable:
    """A stand-in for `parton_luminosity`, from a CSV file with columns mass_gev, L_gg, L_uubar, L_ddbar.

    ln L is a cubic spline in ln m, continued along a straight line beyond the table.
    """

    def __init__(self, path: Path | str) -> None:
        from scipy.interpolate import CubicSpline

        try:
            mass, gluons, up, down = _table_rows(Path(path).read_text("utf-8-sig", errors="replace")).T
        except OSError as error:
            raise InputError(f"Cannot read the parton luminosities in {path}: {error.strerror}.") from None
        except (InputError, csv.Error) as error:
            raise InputError(f"{path}: {error}") from None
        self.range = float(mass[0]), float(mass[-1])
        self._spline = CubicSpline(np.log(mass), np.log(gluons + 4 / 3 * (up + down)))

    def __call__(self, mass: Any) -> Any:
        log = np.log(mass)
        inside = np.log(np.clip(value_of(mass), *self.range))
        slope = self._spline(inside, 1)
        height = self._spline(inside) + slope * (value_of(log) - inside)
        return np.exp(chain(height, (log, lambda: slope))) * (mass < COLLISION_ENERGY)


def period(k: Any, m5: Any) -> Any:
    """1/R in GeV: the spacing of the modes in sqrt(m^2 - k^2)."""
    return 2 * math.pi * k / np.log1p(k * _PLANCK_MASS**2 / (m5 * m5 * m5))


def modes(
    n: Any, k: Any, m5: Any, *, cascades: bool = True, luminosity: Luminosity = parton_luminosity
) -> tuple[Any, Any, dict[str, Any]]:
    """The mass, the cross-section and the partial widths of the modes `n`. The arguments broadcast."""
    spacing = period(k, m5)
    kr, volume = k / spacing, m5 * m5 * m5
    mass = np.hypot(k, n * spacing)
    coupling = spacing / (math.pi * volume * (1 + (kr / n) ** 2))
    cross_section = (
        _FB_TIMES_GEV2 * math.pi / 16 * (mass / COLLISION_ENERGY) ** 2 * luminosity(mass) * coupling
    )
    cube = mass * mass * mass
    unit = cube * coupling / (80 * math.pi)
    widths = {state: unit * share for state, share in _relative_widths(mass).items()}
    softness = (1 - k / mass) * float(cascades)
    widths["cascades"] = (
        softness**9 * np.sqrt(k * mass) * cube * (595 / (3 * 2**14)) + softness**16 * (k * mass) ** 2 / 32
    ) / (math.pi**2 * kr * volume)
    return mass, cross_section, widths


def _relative_widths(mass: Any) -> dict[str, Any]:
    """Widths into Standard Model pairs, in units of the one into photons."""

    def pair(daughter: float) -> tuple[Any, Any]:
        r = (daughter / mass) ** 2
        return r, np.sqrt(np.maximum(1 - 4 * r, 0.0))

    def fermions(daughter: float) -> Any:
        r, beta = pair(daughter)
        return (0.5 + 4 / 3 * r) * beta * beta * beta

    def vectors(daughter: float) -> Any:
        r, beta = pair(daughter)
        return (13 / 12 + r * (14 / 3 + 4 * r)) * beta

    return {
        **{state: fermions(daughter) for state, daughter in _LEPTONS.items()},
        "neutrinos": 3 / 4,
        "quarks": 3 * sum(map(fermions, _QUARKS)),
        "gluons": 8.0,
        "photons": 1.0,
        "WW": 2 * vectors(_W),
        "ZZ": vectors(_Z),
        "hh": pair(_HIGGS)[1] ** 5 / 12,
    }


def count_modes(k: Any, m5: Any, max_mass: float) -> int:
    """The number of modes up to `max_mass`: the largest, if there are several model points."""
    counts = np.sqrt(np.maximum(max_mass**2 - k * k, 0.0)) / period(k, m5)
    count = np.max(counts, where=np.isfinite(counts), initial=0.0)
    if count > MAX_MODES:
        raise InputError(
            f"k = {np.nanmin(k):g} GeV gives {count:.3g} modes below {max_mass:g} GeV; "
            f"the limit is {MAX_MODES:,}. Raise k."
        )
    return int(count)


def tower(
    k: float = 750.0,
    m5: float = 3000.0,
    *,
    max_mass: float = 7000.0,
    cascades: bool = True,
    luminosity: Luminosity = parton_luminosity,
) -> Tower:
    """The graviton modes up to `max_mass`.

    Parameters
    ----------
    k, m5
        The clockwork's spring constant and the five-dimensional Planck mass, in GeV.
    cascades
        Whether the widths include decays into lighter modes.
    luminosity
        L_gg + (4/3)(L_uubar + L_ddbar) as a function of mass, such as a `LuminosityTable`.
    """
    for name, value in (("k", k), ("m5", m5), ("max_mass", max_mass)):
        if not (isinstance(value, Real) and 0 < value < _PLANCK_MASS):
            raise InputError(f"{name} is {value!r}, but it must be a positive mass in GeV, below Planck's.")
    n = np.arange(1.0, count_modes(float(k), float(m5), max_mass) + 1)
    mass, cross_section, widths = modes(n, float(k), float(m5), cascades=cascades, luminosity=luminosity)
    total: Any = sum(widths.values())
    return Tower(mass, total, cross_section, {state: width / total for state, width in widths.items()})
