"""The arrays of a run, and their histograms and tree. docs/output.md describes each."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval._util.names import identifiers
from rootpval.rootio.result_reading import Stored
from rootpval.rootio.result_writing import Objects, histogram, with_errors
from rootpval.toys.measurement import Distribution

# Each distribution, the histogram of its tail, and its hypothesis.
DISTRIBUTIONS = {
    "y_null": ("tail", "null"),
    "y_alternative": ("tail_alternative", "alternative"),
    "y_null_fixed": ("tail_null_fixed", "null, nuisance parameters fixed"),
}
_SPECTRA = ("data", "null", "best_fit", "nominal")
_ROW_COLUMNS = ("statistic", "log_weight", "status")


@dataclass(frozen=True)
class Spectra:
    """Events per bin in one channel. An unbinned channel gets even bins for display."""

    edges: Floats
    null: Floats
    data: Floats | None = None
    best_fit: Floats | None = None
    nominal: Floats | None = None


@dataclass(frozen=True)
class ToyRows:
    """A row per evaluated toy of the null. `parameters` holds the fitted values, if any, by name."""

    statistic: Floats
    log_weight: Floats
    status: Integers
    parameters: dict[str, Floats]

    def first(self, count: int) -> "ToyRows":
        """Copies, so that the rest can be freed."""
        statistic, log_weight, status = (getattr(self, name)[:count].copy() for name in _ROW_COLUMNS)
        parameters = {name: column[:count].copy() for name, column in self.parameters.items()}
        return ToyRows(statistic, log_weight, status, parameters)

    @staticmethod
    def joined(parts: list["ToyRows"], shares: Floats) -> "ToyRows":
        """Each part's weights count with its share."""
        statistic, log_weight, status = (
            np.concatenate([getattr(part, name) for part in parts]) for name in _ROW_COLUMNS
        )
        log_shares = np.repeat(np.log(shares), [len(part.status) for part in parts])
        parameters = {
            name: np.concatenate([p.parameters.get(name, np.full(len(p.status), np.nan)) for p in parts])
            for name in dict.fromkeys(name for part in parts for name in part.parameters)
        }
        return ToyRows(statistic, log_weight + log_shares, status, parameters)


@dataclass(frozen=True)
class RunArrays:
    """Errors below 1e-154, whose squares a histogram cannot hold, are exact here."""

    y_null: Distribution
    y_alternative: Distribution | None
    y_null_fixed: Distribution | None
    channels: dict[str, Spectra]
    rows: ToyRows

    def layout(self, side: str) -> tuple[Objects, dict[str, Any]]:
        objects: Objects = {}
        toys = {}
        for name, (tail_name, under) in DISTRIBUTIONS.items():
            if (found := getattr(self, name)) is not None:
                axes, toys[name] = [("y", found.edges)], int(found.toys)
                title = f"Probability per bin, {under}"
                objects |= with_errors(name, title, axes, found.probabilities, found.errors, found.toys)
                # The last edge is the low edge of the overflow. The underflow has none.
                tail = np.r_[0.0, found.tail], np.r_[0.0, found.tail_errors]
                title = f"P(y {'#leq' if side == 'left' else '#geq'} low edge), {under}"
                objects |= with_errors(tail_name, title, axes, *tail, found.toys)
        for channel, spectra in self.channels.items():
            axes = [("x", spectra.edges)]
            for name in _SPECTRA:
                if (events := getattr(spectra, name)) is not None:
                    values = np.pad(events, 1)
                    entries = np.abs(values).sum()
                    variances = np.abs(values) if name == "data" else np.zeros_like(values)
                    objects[f"channels/{channel}/{name}"] = histogram(name, axes, values, variances, entries)
        rows, branches = self.rows, identifiers("fit_", self.rows.parameters)
        status = rows.status.astype(np.int32)
        tree = {"statistic": rows.statistic, "log_weight": rows.log_weight, "status": status}
        objects["toys"] = tree | {branch: rows.parameters[name] for name, branch in branches.items()}
        return objects, {"toys": toys, "channels": list(self.channels), "branches": branches}

    @staticmethod
    def read(stored: Stored) -> "RunArrays":
        found: dict[str, Any] = dict.fromkeys(DISTRIBUTIONS)
        for name, toys in stored.contents["toys"].items():
            stored.refuse_added(name, toys)
            _, tail, tail_errors = stored.histogram(DISTRIBUTIONS[name][0])
            found[name] = Distribution(*stored.histogram(name), tail[1:], tail_errors[1:], toys)
        channels = {}
        for channel in stored.contents["channels"]:
            paths = {name: f"channels/{channel}/{name}" for name in _SPECTRA}
            events = {name: stored.histogram(path) for name, path in paths.items() if stored.holds(path)}
            channels[channel] = Spectra(events["null"][0], **{name: h[1][1:-1] for name, h in events.items()})
        tree = stored.directory["toys"].arrays(library="np")
        parameters = {name: tree[branch] for name, branch in stored.contents["branches"].items()}
        rows = ToyRows(tree["statistic"], tree["log_weight"], tree["status"].astype(np.int64), parameters)
        return RunArrays(**found, channels=channels, rows=rows)
