"""A batch of toys, or the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rootpval._util.arrays import Flags, Floats, Integers


@dataclass(frozen=True)
class Events:
    """The events of one unbinned channel.

    Attributes
    ----------
    values : (toys, longest)
        Each row is padded beyond its size with values that lie inside the window.
    sizes : (toys,)
    """

    values: Floats
    sizes: Integers

    @property
    def present(self) -> Flags:
        return np.arange(self.values.shape[1]) < self.sizes[:, None]

    def take(self, toys: Integers | slice) -> "Events":
        return Events(self.values[toys], self.sizes[toys])


@dataclass(frozen=True)
class Experiments:
    """Everything that was measured, a row per experiment.

    Attributes
    ----------
    counts : (toys, bins)
        All binned channels, side by side.
    events
        One entry per unbinned channel.
    global_normals : (toys, Gaussian constraints)
        Global observables, in standard deviations from the ones observed.
    global_counts : (toys, gamma constraints)
        Global observables that are counts.
    """

    counts: Floats
    events: Sequence[Events]
    global_normals: Floats
    global_counts: Floats

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, toys: Integers | slice) -> "Experiments":
        events = [channel.take(toys) for channel in self.events]
        return Experiments(self.counts[toys], events, self.global_normals[toys], self.global_counts[toys])
