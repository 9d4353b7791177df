"""What a statistic may know besides the experiment itself."""

from collections.abc import Mapping
from dataclasses import dataclass

from rootpval._util.arrays import Floats


@dataclass(frozen=True)
class Context:
    """The setting of a test, by channel name.

    Attributes
    ----------
    edges
        Bin edges. For an unbinned channel, those of a fine mesh over its window.
    binned
        Whether each channel is binned.
    null, alternative
        Nominal expected events per bin under each hypothesis. None without an alternative.
    point
        The scan point. Empty outside a scan.
    parameters
        The nominal value of every parameter, under the alternative if there is one.
    """

    edges: Mapping[str, Floats]
    binned: Mapping[str, bool]
    null: Mapping[str, Floats]
    alternative: Mapping[str, Floats] | None
    point: Mapping[str, float]
    parameters: Mapping[str, float]
