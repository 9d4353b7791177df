"""The arrays of a run, and their histograms and tree."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval._util.names import identifiers
from rootpval.results.base import Objects
from rootpval.toys.measurement import Distribution

if TYPE_CHECKING:
    from rootpval.rootio.result_reading import Stored

# Each distribution, the histogram of its tail, and its hypothesis.
DISTRIBUTIONS = {
    "y_null": ("tail", "null"),
    "y_alternative": ("tail_alternative", "alternative"),
    "y_null_fixed": ("tail_null_fixed", "null, nuisance parameters fixed"),
}
_SPECTRA = ("data", "null", "best_fit", "nominal")
_ROW_BRANCHES = ("statistic", "log_weight", "status")


@dataclass(frozen=True)
class Spectra:
    """Events per bin in one channel. An unbinned channel gets even bins for display.

    Attributes
    ----------
    nominal
        What a statistic without a fit compares the counts with, if the fit to the data moved `null` from it.
    """

    edges: Floats
    null: Floats
    data: Floats | None = None
    best_fit: Floats | None = None
    nominal: Floats | None = None


@dataclass(frozen=True)
class ToyRows:
    """A row per evaluated toy of the null. The weights in a tail sum to its probability if no row is missing.

    Attributes
    ----------
    status
        0: good. 1: refitted with Minuit. 2: failed.
    parameters
        Fitted values by name. Empty for a statistic that fits nothing.
    """

    statistic: Floats
    log_weight: Floats
    status: Integers
    parameters: dict[str, Floats]

    def first(self, count: int) -> "ToyRows":
        """Copies, so that the rest can be freed."""
        parameters = {name: column[:count].copy() for name, column in self.parameters.items()}
        return ToyRows(
            self.statistic[:count].copy(),
            self.log_weight[:count].copy(),
            self.status[:count].copy(),
            parameters,
        )

    @staticmethod
    def joined(parts: list["ToyRows"], shares: Floats) -> "ToyRows":
        """Each part's weights count with its share."""
        names = dict.fromkeys(name for part in parts for name in part.parameters)
        return ToyRows(
            np.concatenate([part.statistic for part in parts]),
            np.concatenate(
                [part.log_weight + np.log(share) for part, share in zip(parts, shares, strict=True)]
            ),
            np.concatenate([part.status for part in parts]),
            {
                name: np.concatenate([p.parameters.get(name, np.full(len(p.status), np.nan)) for p in parts])
                for name in names
            },
        )


@dataclass(frozen=True)
class RunArrays:
    """Errors below 1e-154, whose squares a histogram cannot hold, are exact here.

    Attributes
    ----------
    y_null_fixed
        Under the prior ensemble, the narrower distribution at fixed nuisance parameters.
    """

    y_null: Distribution
    y_alternative: Distribution | None
    y_null_fixed: Distribution | None
    channels: dict[str, Spectra]
    rows: ToyRows

    def layout(self, side: str) -> tuple[Objects, dict[str, Any]]:
        from rootpval.rootio.result_writing import histogram, with_errors

        objects: Objects = {}
        toys = {}
        for name, (tail_name, under) in DISTRIBUTIONS.items():
            if (found := getattr(self, name)) is not None:
                axes, toys[name] = [("y", found.edges)], int(found.toys)
                objects |= with_errors(
                    name, f"Probability per bin, {under}", axes, found.probabilities, found.errors, found.toys
                )
                # The last edge is the low edge of the overflow. The underflow has none.
                tail = np.r_[0.0, found.tail], np.r_[0.0, found.tail_errors]
                title = f"P(y {'#leq' if side == 'left' else '#geq'} low edge), {under}"
                objects |= with_errors(tail_name, title, axes, *tail, found.toys)
        for channel, spectra in self.channels.items():
            for name in _SPECTRA:
                if (events := getattr(spectra, name)) is not None:
                    values = np.pad(events, 1)
                    variances = np.abs(values) if name == "data" else np.zeros_like(values)
                    objects[f"channels/{channel}/{name}"] = histogram(
                        name, [("x", spectra.edges)], values, variances, np.abs(values).sum()
                    )
        rows, branches = self.rows, identifiers("fit_", self.rows.parameters)
        tree = dict(
            zip(_ROW_BRANCHES, (rows.statistic, rows.log_weight, rows.status.astype(np.int32)), strict=True)
        )
        objects["toys"] = tree | {branch: rows.parameters[name] for name, branch in branches.items()}
        return objects, {"toys": toys, "channels": list(self.channels), "branches": branches}

    @staticmethod
    def read(stored: "Stored") -> "RunArrays":
        found = {}
        for name, toys in stored.contents["toys"].items():
            stored.refuse_added(name, toys)
            _, tail, tail_errors = stored.histogram(DISTRIBUTIONS[name][0])
            found[name] = Distribution(*stored.histogram(name), tail[1:], tail_errors[1:], toys)
        channels = {}
        for channel in stored.contents["channels"]:
            paths = {name: f"channels/{channel}/{name}" for name in _SPECTRA}
            events = {name: stored.histogram(path) for name, path in paths.items() if stored.holds(path)}
            channels[channel] = Spectra(events["null"][0], **{name: h[1][1:-1] for name, h in events.items()})
        tree = stored.directory["toys"]
        statistic, log_weight, status = (tree[name].array(library="np") for name in _ROW_BRANCHES)
        parameters = {
            name: tree[branch].array(library="np") for name, branch in stored.contents["branches"].items()
        }
        rows = ToyRows(statistic, log_weight, status.astype(np.int64), parameters)
        return RunArrays(
            found["y_null"], found.get("y_alternative"), found.get("y_null_fixed"), channels, rows
        )
