"""The global p-value of a bump hunt whose simulation and analysis are the user's own code.

python macros/own_experiment.py [RESULT.root]
"""

import sys

import numpy as np

import rootpval

MASS = np.arange(111.0, 150, 2)
FALLING = np.exp(-0.03 * MASS) / np.exp(-0.03 * MASS).sum()


def peak(mass):
    """The share of a peak in each bin, of shape (masses, bins)."""
    return np.exp(-(((MASS - mass[:, None]) / 2) ** 2) / 2) / np.sqrt(2 * np.pi)


def expected(parameters):
    background = parameters["background"][:, None] * FALLING
    return background + parameters["signal"][:, None] * peak(parameters["mass"])


def generate(parameters, rng, size):
    return rng.poisson(expected(parameters), (size, len(MASS)))


def log_density(counts, parameters):
    means = expected(parameters)
    return (counts * np.log(means) - means).sum(axis=1)


# Matched filters, blind to the background's normalisation and of unit variance per event.
FILTERS = peak(np.linspace(120, 140, 41)) / FALLING
FILTERS -= (FILTERS @ FALLING)[:, None]
FILTERS /= np.sqrt(FILTERS**2 @ FALLING)[:, None]


def largest_excess(counts):
    """The local significance of the best peak, with the background normalised to the total."""
    return np.einsum("tb,mb->tm", counts, FILTERS).max(axis=1) / np.sqrt(counts.sum(axis=1))


def bump_hunt():
    truth = {"signal": np.array([90.0]), "mass": np.array([131.0]), "background": np.array([2000.0])}
    return rootpval.Simulation(
        generate,
        largest_excess,
        log_density,
        parameters={
            "signal": {"value": 0, "range": [0, np.inf]},
            "mass": {"value": 125, "range": [120, 140]},
            "background": {"value": 2000, "lognormal": 1.05},
        },
        null={"signal": 0},
        data=generate(truth, np.random.default_rng(1), 1),
        title="A bump anywhere in 120-140 GeV",
    )


if __name__ == "__main__":
    print(bump_hunt().run(precision=0.1, seed=1, output=sys.argv[1] if len(sys.argv) > 1 else None))
