"""Short ways to build a one-channel analysis and look into it."""

from pathlib import Path

import hist
import numpy as np

from rootpval.config import Description
from rootpval.readers.build import build


def built(channel, folder=Path(), **tables):
    return build(Description(channels={"c": channel}, **tables), folder)


def samples_of(setup):
    return {sample.name: sample for sample in setup.spec.channels[0].samples}


def weighted(counts, variances=None, edges=None):
    axis = hist.axis.Variable(np.arange(len(counts) + 1.0) if edges is None else edges)
    histogram = hist.Hist(axis, storage=hist.storage.Weight())
    histogram[...] = np.column_stack([counts, counts if variances is None else variances])
    return histogram
