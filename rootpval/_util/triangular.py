"""Triangular factors without LAPACK, which rounds large matrices differently on one thread and on two."""

import numpy as np

from rootpval._util.arrays import Floats


def cholesky(matrix: Floats) -> Floats:
    """The lower factor of a positive definite matrix."""
    factor = np.zeros(matrix.shape)
    for j in range(len(matrix)):
        column = matrix[j:, j] - np.einsum("ik,k->i", factor[j:, :j], factor[j, :j])
        factor[j:, j] = column / np.sqrt(column[0])
    return factor


def inverse_of_lower(factor: Floats) -> Floats:
    inverse = np.eye(len(factor))
    for i, row in enumerate(factor):
        inverse[i] = (inverse[i] - np.einsum("k,kj->j", row[:i], inverse[:i])) / row[i]
    return inverse
