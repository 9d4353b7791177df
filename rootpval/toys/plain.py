"""Toys drawn from the hypothesis itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rootpval.errors import InputError
from rootpval.toys.tally import COLUMNS, Tally, Y, tally_rows
from rootpval.toys.target import Target

_AUDIT_EVERY = 8  # blocks
# Blocks stay short enough to be spread over workers, and long enough to hide the cost of a call.
_EVALUATIONS_PER_BLOCK = 100_000
_FEWEST_TOYS_PER_BLOCK = 500


@dataclass(frozen=True)
class Plain:
    """Each toy of the first target's ensemble serves all the targets."""

    targets: Sequence[Target[Any]]

    @property
    def units_per_block(self) -> int:
        first, evaluations = self.targets[0], sum(target.statistic.evaluations for target in self.targets)
        toys = max(_EVALUATIONS_PER_BLOCK // evaluations, _FEWEST_TOYS_PER_BLOCK)
        return min(first.draws_per_block, math.ceil(toys / first.toys_per_draw))

    def sample(self, rng: np.random.Generator, units: int, block: int) -> list[Tally]:
        reuse = self.targets[0].toys_per_draw
        unit = np.repeat(np.arange(units), reuse)
        experiments, tallies = self.targets[0].ensemble.plain(rng, unit), []
        for target in self.targets:
            try:
                rows, values = target.evaluate(experiments, -np.log(reuse))
            except InputError as error:
                if len(self.targets) == 1:
                    raise
                empty = tally_rows(target.binning, np.empty((0, COLUMNS)), unit[:0], units, len(unit))
                tallies.append(replace(empty, refusal=str(error)))
                continue
            tally = tally_rows(target.binning, rows, unit, units, len(unit)).trimmed(target.keep, rng)
            if block % _AUDIT_EVERY == 0:
                highest = int(rows[:, Y].argmax())
                tally = replace(tally, audit=target.audit(experiments, values, highest, block))
            tallies.append(tally)
        return tallies
