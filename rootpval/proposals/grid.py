"""One proposal for the tails of all the points of a scan."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.solve import solve_increasing
from rootpval.model.cells import Cells, cut_into_cells
from rootpval.parallel.runner import Runner
from rootpval.proposals import gradients, ladder, sums
from rootpval.proposals.design_points import DesignPoints
from rootpval.proposals.tilted import DesignPointProposal
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.target import Target
from rootpval.toys.tuning import NEGLIGIBLE, POINT_SPACING, STEEPEST_TILT

# Every toy is weighed against the design points of all the scan's points.
_MOST_GRID_COMPONENTS = 500
_MOST_AIMED_POINTS = 1000
_MOST_AIMED_VALUES = 2_000_000


class GridProposal(DesignPointProposal):
    """The design points of many targets with one null, each as deep as those of the first.

    Attributes
    ----------
    ensemble
        That null, on cells that suit them all.
    """

    def __init__(self, targets: Sequence[Target[Ensemble]], first: int, rng: np.random.Generator) -> None:
        super().__init__()
        # On a grid too large for that, points lie close enough to be reached by their neighbours' toys.
        most = min(_MOST_AIMED_POINTS, max(_MOST_AIMED_VALUES // len(targets[0].ensemble.means), 100))
        chosen = dict.fromkeys([first, *np.sort(rng.permutation(len(targets))[:most]).tolist()])
        self.targets = [targets[i] for i in chosen]
        meshes = self.targets[0].ensemble.cells.meshes
        for ensemble in (target.ensemble for target in self.targets if meshes):
            meshes = cut_into_cells(
                ensemble.model, ensemble.theta[None], Cells(ensemble.model, meshes)
            ).meshes
        self.ensemble = _on_cells(self.targets[0].ensemble, meshes)

    def design_points(self, target: Target[Ensemble], runner: Runner) -> DesignPoints:
        find = partial(_find, self.ensemble.cells.meshes, max(_MOST_GRID_COMPONENTS // len(self.targets), 2))
        found = runner.map(find, self.targets, DesignPoints, "aiming at each point")
        if isinstance(found[0], Exception):
            raise found[0]
        parts = [part for part in found if isinstance(part, DesignPoints)]
        least, design = max(ladder.depth(parts[0]), 0.5) ** 2 / 2, DesignPoints.joined(parts)
        aims = least + np.concatenate([np.maximum(a.divergence - ladder.depth(a) ** 2 / 2, 0) for a in parts])

        def scaled(factors: Floats) -> DesignPoints:
            tilts, shifts = factors[:, None] * design.tilts, factors[:, None] * design.shifts
            return DesignPoints.of(self.ensemble, tilts, shifts, design.reached)

        steepest = np.minimum(STEEPEST_TILT / np.abs(design.tilts).max(axis=1, initial=1e-9), 30)
        deep = scaled(
            solve_increasing(lambda f: scaled(f).divergence, aims, np.ones(len(aims)), steepest, 0.01)
        )
        # A point that stays shallow, as for a signal that adds nothing, would take all the toys.
        return deep.take(deep.divergence >= min(0.8 * least, deep.divergence.max()))


def _on_cells(ensemble: Ensemble, meshes: Sequence[Floats]) -> Ensemble:
    if not meshes:
        return ensemble
    model = ensemble.model
    drawn = {model.names[i] for i in ensemble.priors.parameters}
    return Ensemble(Cells(model, meshes), ensemble.theta, ensemble.kind, set(model.names) - drawn)


def _find(meshes: Sequence[Floats], most: int, target: Target[Ensemble], _: Runner) -> DesignPoints:
    """The target's likeliest design points that lie apart."""
    design = gradients.find_design_points(replace(target, ensemble=_on_cells(target.ensemble, meshes)))
    kl, vectors, kept = design.divergence, design.vectors, list[int]()
    if target.statistic.hypotheses is None:  # Neighbouring points need not share a sum's phases or places.
        most = max(most, len(kl) * sums.has_several(target))
    order = np.lexsort((kl, ~design.reached))
    for row in order[kl[order] < kl[order[0]] + NEGLIGIBLE / 2].tolist():
        if len(kept) < most and (((vectors[kept] - vectors[row]) ** 2).sum(axis=1) > POINT_SPACING**2).all():
            kept.append(row)
    return design.take(np.array(kept))
