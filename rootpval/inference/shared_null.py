"""Which points of a scan have the same null."""

from collections.abc import Mapping, Sequence

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.toys.ensemble import Ensemble

# Nulls that were fitted to the data agree only to the fit's noise. This much moves p by 1% at 10 sigma.
_SAME_SIGMAS = 1e-3
_SAME_RATIO = 1e-3
_PROBES = 4
_PROBED_PER_CELL = np.array([0.21, 0.73])


def group_by_null(ensembles: Mapping[int, Ensemble]) -> list[list[int]]:
    """The numbers of ensembles that give the same toys, judged by their rates at a few prior draws."""
    groups: list[list[int]] = []
    keys = np.empty(len(ensembles))
    for number, ensemble in ensembles.items():
        key = _key(ensemble)
        # Comparing with every group would take quadratic time where all nulls differ.
        near = np.flatnonzero(np.abs(keys[: len(groups)] - key) <= _SAME_SIGMAS)
        for group in (groups[i] for i in near):
            if _same_toys(ensembles[group[0]], ensemble):
                group.append(number)
                break
        else:
            keys[len(groups)] = key
            groups.append([number])
    return groups


def _key(ensemble: Ensemble) -> float:
    """A number that differs between two ensembles by no more than their distance in standard deviations."""
    cells, means = ensemble.unbinned, ensemble.means
    binned = np.delete(means, np.r_[(slice(0), *cells)].astype(int))
    roots = 2 * np.sqrt(np.append(binned, [means[where].sum() for where in cells]))
    direction = np.random.default_rng(0).standard_normal(len(roots))
    return float((roots * direction).sum() / np.sqrt((direction**2).sum()))


def _same_toys(one: Ensemble, other: Ensemble) -> bool:
    shifts = one.global_normal_means - other.global_normal_means if one.redraws_constraints else 0
    if not np.all(np.abs(shifts) <= _SAME_SIGMAS):
        return False
    normals = 1.5 * np.random.default_rng(0).standard_normal((_PROBES, one.normals))
    normals[0] = 0
    meshes = [np.union1d(*pair) for pair in zip(one.cells.meshes, other.cells.meshes, strict=True)]
    first, second = (_rates(ensemble, normals, meshes) for ensemble in (one, other))
    distances = 4 * ((np.sqrt(first) - np.sqrt(second)) ** 2).sum(axis=1)
    return bool(distances.max() <= _SAME_SIGMAS**2) and np.allclose(first, second, _SAME_RATIO, 1e-300)


def _rates(ensemble: Ensemble, normals: Floats, meshes: Sequence[Floats]) -> Floats:
    """Expected counts of all kinds, and whether the draw is valid. Each point has cells of its own."""
    truth, model = ensemble.truth(normals), ensemble.model
    parts = [truth.means[:, : model.bin_count], truth.means[:, ensemble.binned.bin_count :]]
    for channel, mesh in enumerate(meshes):
        x = (mesh[:-1, None] + np.diff(mesh)[:, None] * _PROBED_PER_CELL).ravel()
        widths = np.repeat(np.diff(mesh) / len(_PROBED_PER_CELL), len(_PROBED_PER_CELL))
        parts.append(np.maximum(model.density(channel, truth.theta, x), 0) * widths)
    return np.hstack([*parts, truth.valid[: len(truth.means), None]])
