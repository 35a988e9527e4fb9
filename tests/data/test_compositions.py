import numpy as np

from zoo.data.compositions import compute_row_basis, is_in_row_span


def test_row_span_contains_only_linear_combinations():
    basis = compute_row_basis(np.array([[2, 0, 1], [4, 0, 2], [4, 1, 0]]))  # H2O, (H2O)2, CH4
    assert basis.shape == (2, 3)
    assert is_in_row_span(basis, np.array([[6, 1, 1], [4, 1, 1]])).tolist() == [True, False]
    assert is_in_row_span(basis, np.array([2000, 0, 1000]))
