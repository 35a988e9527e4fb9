"""Adaptive gradient clipping and divergence detection."""

import pytest
import torch

from zoo.callbacks.gradient_clipping import MAX_CONSECUTIVE_SKIPS, AdaptiveGradientClipping
from zoo.errors import ZooError


def test_clipping_bounds_gradient_norm_and_raises_on_repeated_non_finite_gradients():
    clipping = AdaptiveGradientClipping(clip_ratio=1.5)

    def clip_gradient(*values):
        gradient = torch.tensor(values)
        is_finite = clipping.clip_gradients([gradient])
        clipping.check_divergence()
        return gradient.tolist() if is_finite else None

    assert clip_gradient(0.0, 0.0) == [0, 0]
    assert clip_gradient(0.0, 2.0) == [0, 2]
    assert clip_gradient(30.0, 40.0) == pytest.approx([1.8, 2.4])
    for _ in range(MAX_CONSECUTIVE_SKIPS - 1):
        assert clip_gradient(1.0, torch.nan) is None
    with pytest.raises(ZooError, match="not finite"):
        clip_gradient(torch.inf, 1.0)
    assert clipping.average_norm == pytest.approx(0.95 * 2 + 0.05 * 3)
