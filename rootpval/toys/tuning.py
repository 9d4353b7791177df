"""The tuning constants that several parts share. One that a single module uses stands there."""

import numpy as np
from scipy import special

# Upper bounds hold at this confidence.
BOUND_CONFIDENCE = 0.95
BOUND_SIGMAS = float(special.ndtri(BOUND_CONFIDENCE))
SMALLEST_P = 1e-300
# What is left of a probability that is one but for rounding.
ROUNDING = 1e-11

# The quantiles of expected bands, in standard deviations and as probabilities.
BAND_SIGMAS = np.arange(-2.0, 3.0)
BAND_LEVELS = special.ndtr(BAND_SIGMAS)
MEDIAN = 2

# A looser error is itself too uncertain to stop on.
LOOSEST_PRECISION = 0.2
# A distribution gets this many plain toys over precision^2, which gives that precision in a tail of 4%.
DISTRIBUTION_TOYS = 25
# On the way to the observed value, the tail of a run may have this many times the error of p.
EDGE_ERRORS = 5.0
FEWEST_PLAIN_TOYS = 1000
RESAMPLES = 100
# No check allows a pull of more standard errors.
LARGEST_PULL = 5.0
# An audit fails when Minuit lowers -2 ln L by more than this at the threshold. Other minima are scaled to it.
AUDIT_LIMIT = 0.01

# A design point whose KL divergence exceeds the best one's by this much adds nothing to p.
NEGLIGIBLE = 12.0
# Unit Gaussians this far apart add up to a flat ridge.
POINT_SPACING = 2.0
RUNG_SPACING = 1.7  # standard deviations
DEEPEST = 38.0  # standard deviations, where p is far below SMALLEST_P
STEEPEST_TILT = 600.0  # exp() overflows soon after
