"""Process-wide side effects of importing `zoo` and of inference."""

import os
import subprocess
import sys


def test_inference_imports_no_training_library_and_preserves_global_state(quick_run):
    program = f"""
import sys, zoo
assert "torch" not in sys.modules
import torch
from ase.build import molecule
def get_global_state():
    return torch.get_num_threads(), torch.get_default_dtype(), torch.get_rng_state().tolist()
initial_state = get_global_state()
zoo.Calculator({str(quick_run / "best.ckpt")!r}).get_forces(molecule("CH3CH2OH"))
assert get_global_state() == initial_state
from zoo.backends.compiled.backend import _compilations
assert not any(compilation.process for compilation in _compilations.values())
assert not {{"lightning", "torch_geometric", "torchmetrics"}} & set(sys.modules)
"""
    subprocess.run(
        [sys.executable, "-c", program], check=True, env=os.environ | {"OMP_NUM_THREADS": "2"}
    )
