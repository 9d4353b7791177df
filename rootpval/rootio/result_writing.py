"""Writing result files, with plain ROOT classes only.

A result is first laid out as a dict of objects by path, so that one kind of result can hold others.
uproot is slow to import, so that waits until a file is written.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.atomic import replacing
from rootpval.errors import InputError
from rootpval.rootio.destination import check_output, unwritable

# By path: a histogram, a string, or a dict of columns for a TTree.
Objects = dict[str, Any]
# A label and edges for each axis.
Axes = Sequence[tuple[str, Floats]]


def histogram(title: str, axes: Axes, values: Floats, variances: Floats, entries: float = 1) -> Any:
    """A TH1D or TH2D. `values` and `variances` include the flow bins."""
    from uproot.writing import identify

    members = {}
    for letter, (label, edges) in zip("xy", axes, strict=False):
        bins = len(edges) - 1, edges[0], edges[-1], np.asarray(edges, np.float64)
        members[f"f{letter.upper()}axis"] = identify.to_TAxis(f"{letter}axis", label, *bins)
    # With sums of zero, ROOT computes the mean and the width from the bins.
    sums = ["w", "w2", "wx", "wx2"] + (["wy", "wy2", "wxy"] if len(axes) == 2 else [])
    return (identify.to_TH2x if len(axes) == 2 else identify.to_TH1x)(
        fName=None,
        fTitle=title,
        data=np.asarray(values, np.float64).ravel(order="F"),
        fSumw2=np.asarray(variances, np.float64).ravel(order="F"),
        fEntries=float(entries),
        **{f"fTsum{name}": 0.0 for name in sums},
        **members,
    )


def with_errors(name: str, title: str, axes: Axes, values: Floats, errors: Floats, entries: float) -> Objects:
    """A histogram, and under `errors/` its errors if their squares, which ROOT stores, lose them."""
    with np.errstate(under="ignore"):
        variances = np.square(errors)
    objects = {name: histogram(title, axes, values, variances, entries)}
    if not np.array_equal(np.sqrt(variances), errors):
        objects[f"errors/{name}"] = histogram(f"Errors of {name}", axes, errors, np.zeros_like(errors))
    return objects


def write_objects(target: Any, objects: Objects, check: Callable[[], None] | None = None) -> None:
    """Write to a path, whole or not at all and only if `check` lets it, or into an open uproot directory."""
    import uproot

    if isinstance(target, uproot.WritableDirectory):
        present = set(target.keys(recursive=False, cycle=False))
        if clashes := sorted(present & {name.partition("/")[0] for name in objects}):
            raise InputError(
                f"The directory already holds {clashes[0]!r}. Write the result into a new one, from mkdir."
            )
        _fill(target, objects)
        return
    if not isinstance(target, str | os.PathLike):
        raise InputError(
            f"A result is written to a path or a writable uproot directory, not to a {type(target).__name__}."
        )
    check_output(target)
    path = Path(target).expanduser()
    try:
        with replacing(path, check) as draft, draft.open("r+b") as stream, uproot.recreate(stream) as file:
            _fill(file, objects)
    except OSError as error:
        raise unwritable(target, error) from error


def _fill(directory: Any, objects: Objects) -> None:
    """Folder by folder, because uproot takes longer to follow a path with every tree in the file."""
    folders: dict[str, Objects] = {}
    plain: Objects = {}
    for path, item in objects.items():
        name, _, rest = path.partition("/")
        if rest:
            folders.setdefault(name, {})[rest] = item
        elif isinstance(item, dict):
            # Assigning a dict would write an RNTuple.
            types = {branch: np.dtype((column.dtype, column.shape[1:])) for branch, column in item.items()}
            tree = directory.mktree(name, types)
            if len(next(iter(item.values()))):
                tree.extend(item)
        else:
            plain[name] = item
    directory.update(plain)
    for name, inner in folders.items():
        _fill(directory.mkdir(name), inner)
