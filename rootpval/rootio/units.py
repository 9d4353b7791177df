"""A cut on leptons whose momenta are converted to GeV, while their other members stay as stored."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import awkward as ak
import numpy as np

from rootpval._util.arrays import Flags
from rootpval.errors import InputError
from rootpval.formula.events import Evaluator, EventExpression
from rootpval.formula.parser import CONSTANT, NAME
from rootpval.rootio.columns import passing

STORED = "_stored"
"""After the name of a momentum, asks for it in the unit of the file."""

_LIKE_A_MOMENTUM = re.compile(r"(?i)pt|cone|iso|energy|mom|mass|sum|(^|[_.])m?et?($|_)")
_LIKE_A_FACTOR = re.compile(r"(?i)rel|frac|ratio|over|scale|sf|weight|sig")


def passing_in_mev(
    cut: EventExpression,
    values: Mapping[str, Any],
    size: int,
    evaluate: Evaluator,
    *,
    momenta: Collection[str],
    members: Collection[str],
) -> Flags:
    """Which leptons pass, from `values` as stored in MeV.

    The `momenta` are converted to GeV, except in a comparison with `members` that may have a unit. There all
    stay as stored, which is right only if the unit cancels, as in an isolation divided by pT.
    """
    steps = list(cut.steps)
    converted = dict(values) | {name: values[name] / 1000 for name in momenta}
    shared: dict[str, Any] = {}
    for positions in cut.conditions():
        names = {i: steps[i][1] for i in positions if steps[i][0] == NAME}
        own = sorted({name for name in names.values() if name in momenta})
        others = sorted({name for name in names.values() if name in members and _may_have_unit(name, values)})
        if not own or not others:
            continue
        mixed = _mixed(cut, own[0], others[0])
        converts_by_hand = any(steps[i] in ((CONSTANT, 1000), (CONSTANT, 0.001)) for i in positions)
        if converts_by_hand or not all(_is_momentum(name, values) for name in others):
            raise mixed
        for i, name in names.items():
            if name in own or name in others:
                steps[i] = NAME, f"{name} in a ratio"
                shared[f"{name} in a ratio"] = values[name]

    def passing_with(scale: float) -> Flags:
        scaled = {name: value * scale for name, value in shared.items()}
        return passing(evaluate(cut.with_steps(steps), converted | scaled), size, cut.text)

    passed = passing_with(1.0)
    # A power of two changes no rounding.
    if shared and not np.array_equal(passed, passing_with(2.0**-10)):
        raise mixed
    return passed


def _kind(column: Any) -> str:
    """NumPy's letter for the type of its numbers."""
    primitive = getattr(ak.type(column).content, "primitive", "float64")
    return np.dtype(primitive).kind


def _may_have_unit(name: str, values: Mapping[str, Any]) -> bool:
    """Flags and counts have none."""
    kind = _kind(values[name])
    return kind == "f" or (kind != "b" and bool(_LIKE_A_MOMENTUM.search(name)))


def _is_momentum(name: str, values: Mapping[str, Any]) -> bool:
    """A file does not tell, and pt / isolation > 6 has the form of pt / factor > 25. So the name must."""
    first_words = "_".join(name.split("_")[:3])  # ATLAS appends long descriptions.
    named_so = _LIKE_A_MOMENTUM.search(first_words) and not _LIKE_A_FACTOR.search(first_words)
    return bool(named_so) and _kind(values[name]) == "f"


def _mixed(cut: EventExpression, momentum: str, member: str) -> InputError:
    return InputError(
        f"The lepton cut {cut.text!r} may mix units: {momentum!r} is converted to GeV, and {member!r} "
        f"is not. In that comparison write {momentum}{STORED}, which is in MeV."
    )
