"""Dilepton masses from collections of leptons."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval.errors import InputError, suggestion
from rootpval.formula.events import EventExpression
from rootpval.rootio.columns import passing
from rootpval.rootio.sources import Source
from rootpval.rootio.trees import Chunk
from rootpval.rootio.units import STORED, passing_in_mev

_SEPARATORS = ("_", ".", ":", "AuxDyn.", "AuxDyn:", "")
_SPELLINGS = {
    **{name: name for name in ("pt", "eta", "phi", "px", "py", "pz", "mass", "energy", "charge")},
    **{"m": "mass", "e": "energy", "q": "charge"},
}
_UNITLESS = ("eta", "phi", "charge")
_MASSES = {"(?i)muon|^mu": 0.1056583755, "(?i)electron|^el": 0.000510998950, "(?i)tau": 1.77686}  # GeV
_VECTOR_ENDINGS = tuple(
    join + word for word in ("p4", "P4", "tlv", "TLV", "lv", "LV") for join in ("_", ".", "")
)
_T_LORENTZ_VECTOR = {"px": "fP.fX", "py": "fP.fY", "pz": "fP.fZ", "energy": "fE"}
_MATH_LORENTZ_VECTOR = {
    **{"px": "fX", "py": "fY", "pz": "fZ", "pt": "fPt", "eta": "fEta", "phi": "fPhi"},
    **{"mass": "fM", "energy": "fE", "t": "fT"},
}


def _members(prefix: str, branches: Collection[str]) -> dict[str, str]:
    """The branch for each coordinate, and for the charge, that follows this prefix."""
    members = {name[len(prefix) :].lower(): name for name in branches if name.startswith(prefix)}
    return {meaning: members[member] for member, meaning in _SPELLINGS.items() if member in members}


def _complete(found: dict[str, str]) -> dict[str, str] | None:
    """One set of coordinates and the charge, if these are all there."""
    for momentum in (("pt", "eta", "phi"), ("px", "py", "pz")):
        if found.keys() >= {*momentum, "charge"}:
            fourth = [name for name in ("mass", "energy") if name in found][:1]
            return {name: found[name] for name in (*momentum, *fourth, "charge")}
    return None


def _collection(name: str, branches: Collection[str]) -> tuple[str, dict[str, str]] | None:
    """The prefix of a collection's members, and the branches of its coordinates and charge."""
    for prefix in (name + separator for separator in _SEPARATORS):
        if coordinates := _complete(_members(prefix, branches)):
            return prefix, coordinates
    vectors = next((name + end for end in (*_VECTOR_ENDINGS, "", "s") if name + end in branches), None)
    if vectors is None:
        return None
    split = {key: f"{vectors}.fCoordinates.{member}" for key, member in _MATH_LORENTZ_VECTOR.items()}
    momenta = {"energy" if key == "t" else key: branch for key, branch in split.items() if branch in branches}
    momenta = momenta or {key: f"{vectors}.{member}" for key, member in _T_LORENTZ_VECTOR.items()}
    # Four-vectors have no charge. It is beside them: Muon_charge for Muon_p4 or Muons, or a plain charge.
    stem = next((name.removesuffix(end) for end in _VECTOR_ENDINGS if name.endswith(end)), name)
    for start in (name, stem, stem.removesuffix("s"), ""):
        for prefix in (start + separator for separator in _SEPARATORS):
            charge = _members(prefix, branches).get("charge")
            if charge and (coordinates := _complete(momenta | {"charge": charge})):
                return prefix, coordinates
    return None


def lepton_collections(branches: Collection[str]) -> list[str]:
    """The names of the collections that have momenta and charges."""
    matches = (re.fullmatch(r"(.+?)[_.:]?(?:charge|q)", name, re.IGNORECASE) for name in branches)
    return sorted({match[1] for match in matches if match and _collection(match[1], branches)})


@dataclass(frozen=True)
class Dileptons:
    """How one source's masses are computed from one tree.

    Attributes
    ----------
    coordinates
        The branch for each of the leptons' coordinates and for their charge.
    members
        The branch for each name of another kind in the lepton cut.
    known_mass
        In GeV, where there is no branch for the mass or the energy.
    derived
        The coordinate for each kinematic name in the lepton cut, stored in the tree or not.
    """

    source: Source
    coordinates: dict[str, str]
    members: dict[str, str]
    known_mass: float | None
    derived: dict[str, str]

    @classmethod
    def find(cls, source: Source, branches: Collection[str]) -> "Dileptons":
        name = str(source.leptons)
        if (found := _collection(name, branches)) is None:
            raise InputError(
                f"There is no collection {name!r} with a charge and either pt, eta, phi, or px, py, pz, "
                f"or four-vectors. {suggestion(name, lepton_collections(branches))}"
            )
        prefix, coordinates = found
        known_mass = None
        if not coordinates.keys() & {"mass", "energy"}:
            known_mass = next((mass for pattern, mass in _MASSES.items() if re.search(pattern, name)), None)
            if known_mass is None:
                raise InputError(
                    f"The collection {name!r} has no mass or energy, and its name does not tell the flavour."
                )
        own = {branch.removeprefix(prefix): branch for branch in branches if branch.startswith(prefix)}
        known = {branch: branch for branch in branches} | own
        members, derived = {}, {}
        for member in sorted(source.lepton_cut.names if source.lepton_cut else ()):
            if meaning := _SPELLINGS.get(member.removeprefix(prefix).lower()):
                derived[member] = meaning
            elif member in known:
                members[member] = known[member]
            elif meaning := _SPELLINGS.get(member.removesuffix(STORED).removeprefix(prefix).lower()):
                derived[member] = meaning
            else:
                raise InputError(f"The leptons {name!r} have no {member!r}. {suggestion(member, own)}")
        return cls(source, coordinates, members, known_mass, derived)

    @property
    def branches(self) -> set[str]:
        return {*self.coordinates.values(), *self.members.values()}

    def masses(self, chunk: Chunk) -> tuple[Floats, Flags]:
        """Per event: the mass of the leading lepton and the leading opposite one, in the file's unit."""
        import vector

        charges = chunk.columns[self.coordinates["charge"]]
        if charges.ndim != 2:
            raise InputError(f"{self.source.leptons!r} needs a list of leptons per event.")
        counts = ak.to_numpy(ak.num(charges))
        flat = {
            name: np.asarray(_per_lepton(branch, chunk, counts), dtype=np.float64)
            for name, branch in self.coordinates.items()
        }
        charge = flat.pop("charge")
        if self.known_mass is not None:
            flat["mass"] = np.full(len(charge), self.known_mass * (1000 if self.source.unit == "MeV" else 1))
        elif "mass" in flat:
            # NanoAOD has slightly negative masses, which vector would take as spacelike.
            flat["mass"] = np.abs(flat["mass"])

        def coordinate(name: str) -> Any:
            if name == "charge":
                return charge
            return flat[name] if name in flat else getattr(vector.array(flat), name)

        with np.errstate(all="ignore"):
            chosen = charge != 0
            if (cut := self.source.lepton_cut) is not None:
                values = {name: _per_lepton(branch, chunk, counts) for name, branch in self.members.items()}
                values |= {name: coordinate(meaning) for name, meaning in self.derived.items()}
                chosen &= self._passing(cut, values, len(charge), chunk)
            paired, *pair = _leading_pairs(coordinate("pt"), charge, np.flatnonzero(chosen), counts)
            masses = np.zeros(chunk.size)
            if paired.any():
                two: list[Any] = [vector.array({key: flat[key].take(rows) for key in flat}) for rows in pair]
                masses[paired] = (two[0] + two[1]).mass
        return masses, paired

    def _passing(self, cut: EventExpression, values: dict[str, Any], size: int, chunk: Chunk) -> Flags:
        if self.source.unit != "MeV":
            return passing(chunk.evaluate(cut, values), size, cut.text)
        with_unit = {name for name, meaning in self.derived.items() if meaning not in _UNITLESS}
        stored = {name for name in with_unit if name.endswith(STORED)}
        return passing_in_mev(
            cut, values, size, chunk.evaluate, momenta=with_unit - stored, members={*self.members, *stored}
        )


def _per_lepton(branch: str, chunk: Chunk, counts: Any) -> Any:
    """A branch with the leptons of all events end to end. A value per event goes to each of its leptons."""
    column = chunk.columns[branch]
    if column.ndim == 1:
        return column[np.repeat(np.arange(chunk.size), counts)]
    if not np.array_equal(ak.to_numpy(ak.num(column)), counts):
        raise InputError(f"The branch {branch!r} does not have one value per lepton.")
    return ak.flatten(column)


def _leading_pairs(
    pt: Floats, charge: Floats, chosen: Integers, counts: Integers
) -> tuple[Flags, Integers, Integers]:
    """Which events have a pair, and for those, the flat indices of the leading lepton of each sign."""
    slots = (np.repeat(np.arange(0, 2 * len(counts), 2), counts) + (charge < 0)).take(chosen)
    ranks = pt.take(chosen)
    ranks[np.isnan(ranks)] = np.inf  # An undefined momentum must show as an undefined mass.
    highest = np.full(2 * len(counts), -np.inf)
    np.maximum.at(highest, slots, ranks)
    winners = np.flatnonzero(ranks == highest.take(slots))
    leading = np.full(2 * len(counts), len(pt))
    np.minimum.at(leading, slots.take(winners), chosen.take(winners))
    positive, negative = leading[::2], leading[1::2]
    paired = np.maximum(positive, negative) < len(pt)
    return paired, positive[paired], negative[paired]
