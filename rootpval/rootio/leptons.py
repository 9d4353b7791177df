"""Dilepton masses from collections of leptons."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval.errors import InputError, suggestion
from rootpval.rootio.columns import passing
from rootpval.rootio.sources import Source
from rootpval.rootio.spectra import in_gev
from rootpval.rootio.trees import Chunk

_SEPARATORS = ("_", ".", "AuxDyn.", "")
_SPELLINGS = {
    **{name: name for name in ("pt", "eta", "phi", "px", "py", "pz", "mass", "energy", "charge")},
    **{"m": "mass", "e": "energy", "q": "charge"},
}
_UNITLESS = ("eta", "phi", "charge")
_MASSES = {"(?i)muon|^mu": 0.1056583755, "(?i)electron|^el": 0.000510998950, "(?i)tau": 1.77686}  # GeV


def _coordinates(prefix: str, branches: Collection[str]) -> dict[str, str] | None:
    """The branch for each coordinate and for the charge, if these are all there."""
    members = {name[len(prefix) :].lower(): name for name in branches if name.startswith(prefix)}
    found = {meaning: members[member] for member, meaning in _SPELLINGS.items() if member in members}
    for momentum in (("pt", "eta", "phi"), ("px", "py", "pz")):
        if found.keys() >= {*momentum, "charge"}:
            fourth = [name for name in ("mass", "energy") if name in found][:1]
            return {name: found[name] for name in (*momentum, *fourth, "charge")}
    return None


def lepton_collections(branches: Collection[str]) -> list[str]:
    """The names of the collections that have momenta and charges."""
    matches = (re.fullmatch(r"(.+?)([_.]?)(?:charge|q)", name, re.IGNORECASE) for name in branches)
    return sorted({match[1] for match in matches if match and _coordinates(match[1] + match[2], branches)})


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
        for prefix in (name + separator for separator in _SEPARATORS):
            if coordinates := _coordinates(prefix, branches):
                break
        else:
            raise InputError(
                f"There is no collection {name!r} with a charge and either pt, eta, phi or px, py, pz. "
                + suggestion(name, lepton_collections(branches))
            )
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
            else:
                raise InputError(f"The leptons {name!r} have no {member!r}. {suggestion(member, own)}")
        return cls(source, coordinates, members, known_mass, derived)

    @property
    def branches(self) -> set[str]:
        return {*self.coordinates.values(), *self.members.values()}

    def masses(self, chunk: Chunk) -> tuple[Floats, Flags]:
        """Per event: the mass in GeV of the leading lepton and the leading opposite one, if it has both."""
        import vector

        charges = chunk.columns[self.coordinates["charge"]]
        if charges.ndim != 2:
            raise InputError(f"{self.source.leptons!r} needs a list of leptons per event.")
        counts = ak.to_numpy(ak.num(charges))
        flat = {name: self._numbers(name, chunk, counts) for name in self.coordinates}
        charge = flat.pop("charge")
        if self.known_mass is not None:
            flat["mass"] = np.full(len(charge), self.known_mass)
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
                chosen &= passing(cut, values, len(charge))
            paired, *pair = _leading_pairs(coordinate("pt"), charge, np.flatnonzero(chosen), counts)
            masses = np.zeros(chunk.size)
            if paired.any():
                two: list[Any] = [vector.array({key: flat[key].take(rows) for key in flat}) for rows in pair]
                masses[paired] = (two[0] + two[1]).mass
        return masses, paired

    def _numbers(self, coordinate: str, chunk: Chunk, counts: Any) -> Any:
        values = np.asarray(_per_lepton(self.coordinates[coordinate], chunk, counts), dtype=np.float64)
        return values if coordinate in _UNITLESS else in_gev(values, self.source)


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
