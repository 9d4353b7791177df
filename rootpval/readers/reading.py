"""What every reader gives, whatever the format of its input."""

from dataclasses import dataclass
from pathlib import Path

from rootpval._util.arrays import Floats
from rootpval.model.spec import ModelSpec


@dataclass(frozen=True)
class Reading:
    """A model and its data, as their files state them.

    Attributes
    ----------
    data
        By channel: counts per bin, or the events' values when it is unbinned.
    selected
        The channels whose data were selected or histogrammed, so that a slip can have emptied them.
    pois
        The parameters of interest that the files name. A background-only model lacks them.
    fingerprints, paths
        A hash of each input file by the name that the analysis gives it, and the local files among them.
    warnings
        Sentences about input that is unusual, but has a clear meaning.
    """

    spec: ModelSpec
    data: dict[str, Floats] | None
    selected: frozenset[str]
    pois: tuple[str, ...]
    fingerprints: dict[str, str]
    paths: frozenset[Path]
    warnings: tuple[str, ...]
