"""A small analysis in stages, whose result shows any change in its streams or their order."""

import os
import sys
import time
from dataclasses import dataclass

import cloudpickle
import numpy as np

from rootpval.errors import InputError

cloudpickle.register_pickle_by_value(sys.modules[__name__])


@dataclass(frozen=True)
class Draws:
    values: np.ndarray
    total: float
    blocks: int
    processes: np.ndarray

    def __add__(self, other):
        return Draws(
            np.concatenate([self.values, other.values]),
            0.9 * self.total + other.total,
            self.blocks + other.blocks,
            np.union1d(self.processes, other.processes),
        )

    def numbers(self):
        return self.values.tolist(), self.total, self.blocks


@dataclass(frozen=True)
class Draw:
    pause: float = 0.0

    def run(self, job, rng, block):
        time.sleep(self.pause * (block % 3))
        values = job(rng.normal(size=2))
        return Draws(values, float(values.sum()), 1, np.array([os.getpid()]))


def point(item, runner):
    if item == 2:
        raise InputError("point 2 is bad")
    return runner.run(lambda x: x + item, Draw(), 3, Draws, "point")


def analysis(runner, pause=0.0, job=lambda x: x**3):
    first = runner.run(job, Draw(pause), 40, Draws, "first")
    second = runner.branch(1).run(job, Draw(pause), 20, Draws, "second")
    points = runner.map(point, range(5), Draws, "scan")
    numbers = [str(p) if isinstance(p, InputError) else p.numbers() for p in points]
    return first.numbers(), second.numbers(), runner.rng().random(), numbers
