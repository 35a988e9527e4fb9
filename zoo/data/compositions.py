"""Linear algebra on compositions, whose rows count the atoms of each element in a formula.

A fit of reference energies (E0) determines the energy of a formula only if its composition is in
the row span of the fitted compositions.
"""

import numpy as np

SPAN_TOLERANCE = 1e-6


def compute_row_basis(rows: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis [rank, elements] of the span of `rows` [rows, elements]."""
    _, singular_values, basis = np.linalg.svd(rows, full_matrices=False)
    return basis[singular_values > 1e-9 * singular_values[0]]


def is_in_row_span(basis: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return a mask [...] of the non-negative `rows` [..., elements] in the span of `basis`."""
    return np.abs(rows - rows @ basis.T @ basis).max(axis=-1) <= SPAN_TOLERANCE * rows.sum(axis=-1)


def find_spanning_rows(rows: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the indices of the first `rows` [rows, elements], in `order`, that span all rows."""
    residuals, pivots = rows[order].astype(float), []
    while (is_independent := np.abs(residuals).max(axis=1) > SPAN_TOLERANCE).any():
        pivots.append(pivot := is_independent.argmax())
        direction = residuals[pivot] / np.linalg.norm(residuals[pivot])
        residuals -= np.outer(residuals @ direction, direction)
    return order[pivots]
