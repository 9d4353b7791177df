"""Every family of random models by name, and the model of a family and a seed."""

import math
import zlib

import numpy as np
import unbinned
import with_fits
import without_fits
from drawing import LARGEST_P, SMALLEST_P, Draw, Model
from exact_tails import Unsuitable

FAMILIES = {
    family.__name__: family for part in (without_fits, with_fits, unbinned) for family in part.FAMILIES
}


def generate(family: str, seed: int, wider: bool = False, p: float | None = None) -> Model:
    """One model, with its `tables`, `analysis()`, true `p` and relative `error`.

    Parameters
    ----------
    wider
        Draw from wider ranges of the yields, widths and sizes.
    p
        The p to aim at, as far as the model's tail goes. By default it is drawn, evenly in the significance.
    """
    rng = np.random.default_rng([zlib.crc32(family.encode()), seed, wider])
    for _ in range(1000):
        z = rng.uniform(math.sqrt(-math.log(LARGEST_P)), math.sqrt(-math.log(SMALLEST_P)))
        try:
            return FAMILIES[family](Draw(rng, p or math.exp(-z * z), wider, p is not None))
        except Unsuitable:
            continue
    raise ValueError(f"{family} has no model with an accurate truth at p = {p}.")
