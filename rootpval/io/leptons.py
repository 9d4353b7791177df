"""Dilepton masses from collections of leptons."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from rootpval.errors import InputError, suggestion
from rootpval.io.columns import passing
from rootpval.io.spectra import in_gev
from rootpval.io.trees import Chunk
from rootpval.sources import Source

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

    def masses(self, chunk: Chunk) -> Any:
        """Per event, in GeV or None: the mass of the leading lepton and the leading opposite one."""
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
        leptons: Any = vector.array(flat)

        with np.errstate(all="ignore"):
            chosen = charge != 0
            if (cut := self.source.lepton_cut) is not None:
                values = {name: _per_lepton(branch, chunk, counts) for name, branch in self.members.items()}
                for name, meaning in self.derived.items():
                    values[name] = charge if meaning == "charge" else getattr(leptons, meaning)
                chosen &= passing(cut, values, len(charge))
            # An undefined momentum ranks first, so that it shows as an undefined mass.
            pt = np.nan_to_num(leptons.pt, nan=np.inf)
            # The leading lepton of each sign makes the same pair.
            positive, negative = (_leading(pt, chosen & (sign * charge > 0), counts) for sign in (1, -1))
            paired = (positive >= 0) & (negative >= 0)
            masses = np.zeros(chunk.size)
            if paired.any():
                masses[paired] = (leptons[positive[paired]] + leptons[negative[paired]]).mass
        return ak.mask(masses, paired)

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


def _leading(pt: Any, candidates: Any, counts: Any) -> Any:
    """Per event, the flat index of the candidate with the highest pT, or -1."""
    ranked = ak.unflatten(np.where(candidates, pt, -1.0), counts)
    best = ak.to_numpy(ak.fill_none(ak.argmax(ranked, axis=1), 0)) + np.cumsum(counts) - counts
    return np.where((counts > 0) & np.append(candidates, False)[best], best, -1)
