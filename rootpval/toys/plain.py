"""Toys drawn from the hypothesis itself."""

from dataclasses import dataclass, replace

import numpy as np

from rootpval.toys.sampler import Trial
from rootpval.toys.tally import Tally, Y, tally_rows

AUDIT_EVERY = 8  # blocks


@dataclass(frozen=True)
class Plain:
    trial: Trial

    @property
    def units_per_block(self) -> int:
        return self.trial.draws_per_block

    def sample(self, rng: np.random.Generator, units: int, block: int) -> Tally:
        trial, ensemble = self.trial, self.trial.ensemble
        unit = np.repeat(np.arange(units), trial.toys_per_draw)
        experiments, _ = ensemble.draw(rng, ensemble.draw_truth(rng, units).take(unit))
        rows, values = trial.evaluate(experiments, -np.log(trial.toys_per_draw))
        audit = (
            trial.audit(experiments, values, int(rows[:, Y].argmax()), block)
            if block % AUDIT_EVERY == 0
            else 0.0
        )
        return replace(tally_rows(trial.binning, rows, unit, units, len(unit)), audit=audit)
