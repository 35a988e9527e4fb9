import pytest
import torch

from zoo.backends.onednn import is_onednn_faster, use_onednn


def test_onednn_context_keeps_float32_precision_and_restores_setting():
    torch.manual_seed(0)
    inputs, weights = torch.randn(16, 200, 96), torch.randn(16, 96, 96)
    if not is_onednn_faster([weights]):
        pytest.skip("oneDNN matrix products are not enabled on this processor.")
    previous_precision = torch.backends.mkldnn.matmul.fp32_precision
    with use_onednn():
        actual = inputs @ weights
    # bfloat16 would give an error of 0.1.
    assert (actual - inputs.double() @ weights.double()).abs().max() < 1e-4
    assert torch.backends.mkldnn.matmul.fp32_precision == previous_precision
