"""Batches and assertions shared by the tests of the compiled backend."""

import copy
import shutil

import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule

from tests.helpers import generate_copper_frames, load_ethanol_frames
from zoo.backends.eager import EagerBackend

requires_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="requires a C++ compiler")

BATCHES = {
    "one molecule": [molecule("CH3CH2OH")],
    "mixed": [*load_ethanol_frames(3), bulk("Cu"), Atoms("H"), molecule("C6H6")],
    "distant atoms": [Atoms("HO", [[0, 0, 0], [30, 0, 0]])],
    "atom count equals max_neighbors": [Atoms("H2", [[0, 0, 0], [0.8, 0, 0]])],
    "large": [generate_copper_frames(1)[0] * 3],
}


def build_batch(potential, structures):
    return potential.collate_structures(
        [potential.prepare_structure(atoms) for atoms in structures]
    )


def compute_outputs(potential, batch, is_training=True):
    with torch.inference_mode(not is_training):
        prediction = potential(batch, stress=True)
    if not is_training:
        return list(prediction)
    loss = sum((tensor - 0.1).square().sum() for tensor in prediction)
    return [*prediction, *torch.autograd.grad(loss, list(potential.parameters()))]


def assert_matches_eager(potential, batch, is_training, tolerance=3e-4):
    compiled = compute_outputs(potential, batch, is_training)
    assert potential.backend.was_compiled
    eager_potential = copy.deepcopy(potential)
    eager_potential.backend = EagerBackend(eager_potential.network)
    for actual, expected in zip(
        compiled, compute_outputs(eager_potential, batch, is_training), strict=True
    ):
        assert (actual - expected).norm() <= tolerance * expected.norm() + 1e-5
