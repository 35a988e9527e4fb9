"""Symmetries, derivatives and smoothness of every network architecture with random weights."""

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from scipy.spatial.transform import Rotation

from tests.helpers import create_random_potential
from zoo.data.graph import PADDING_DISTANCE, build_complete_graph
from zoo.errors import ZooError
from zoo.potentials.registry import NETWORKS

SPECS = [{"type": name} for name in NETWORKS] + [{"type": "heron", "max_degree": 3, "channels": 8}]


@pytest.fixture(scope="module", params=SPECS, ids=str)
def potential(request):
    return create_random_potential(request.param)


def rattle_atoms(atoms, seed=0):
    atoms.rattle(0.1, seed=seed)
    return atoms


def create_crystal():
    cell = [[3.0, 0.1, 0.0], [1.9, 2.8, 0.0], [0.7, -1.1, 3.3]]
    return Atoms(
        "CHO", scaled_positions=[[0, 0, 0], [0.3, 0.2, 0.1], [0.6, 0.5, 0.7]], cell=cell, pbc=True
    )


STRUCTURES = {
    "molecule": lambda: rattle_atoms(molecule("CH3CONH2")),
    "crystal": create_crystal,
    "slab": lambda: rattle_atoms(fcc111("Cu", (1, 2, 2), vacuum=4.0)),
}


@pytest.fixture(params=STRUCTURES)
def atoms(request):
    return STRUCTURES[request.param]()


@torch.no_grad()
def compute_outputs(potential, *structures):
    return [tensor.numpy() for tensor in potential.predict(structures, stress=True)]


def assert_outputs_close(actual, expected):
    for left, right in zip(actual, expected, strict=True):
        np.testing.assert_allclose(left, right, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("parity", [1, -1], ids=["rotation", "reflection"])
@pytest.mark.parametrize("seed", range(2))
def test_outputs_are_equivariant_under_rotation_and_reflection(potential, atoms, parity, seed):
    rotation = parity * Rotation.random(random_state=seed).as_matrix()
    rotated = Atoms(
        atoms.numbers, atoms.positions @ rotation, cell=atoms.cell @ rotation, pbc=atoms.pbc
    )
    energy, forces, stress = compute_outputs(potential, atoms)
    assert np.abs(forces).max() > 1e-4
    assert_outputs_close(
        compute_outputs(potential, rotated),
        [energy, forces @ rotation, rotation.T @ stress @ rotation],
    )


def test_outputs_are_invariant_under_translation(potential, atoms):
    translated = atoms.copy()
    translated.translate([113.0, -7.0, 41.5])
    translated.positions[0] += 25 * atoms.cell[0] * atoms.pbc[0]
    assert_outputs_close(compute_outputs(potential, translated), compute_outputs(potential, atoms))


def test_outputs_are_equivariant_under_permutation(potential, atoms):
    permutation = np.random.default_rng(1).permutation(len(atoms))
    energy, forces, stress = compute_outputs(potential, atoms)
    assert_outputs_close(
        compute_outputs(potential, atoms[permutation]), [energy, forces[permutation], stress]
    )


def test_batched_outputs_match_unbatched_outputs(potential):
    structures = [*(create() for create in STRUCTURES.values()), Atoms("H"), molecule("H2O")]
    unbatched = zip(*(compute_outputs(potential, atoms) for atoms in structures), strict=True)
    assert_outputs_close(compute_outputs(potential, *structures), map(np.concatenate, unbatched))


def test_energy_is_extensive_in_supercell(potential):
    for cell in (create_crystal(), bulk("Cu")):
        energy, forces, stress = compute_outputs(potential, cell)
        assert_outputs_close(
            compute_outputs(potential, cell * (2, 1, 3)),
            [6 * energy, np.tile(forces, (6, 1)), stress],
        )


def test_forces_match_finite_differences(potential, atoms):
    step, displaced = 1e-5, []
    for displacement in np.eye(3 * len(atoms)).reshape(-1, len(atoms), 3):
        for sign in (1, -1):
            displaced.append(atoms.copy())
            displaced[-1].positions += sign * step * displacement
    plus, minus = compute_outputs(potential, *displaced)[0].reshape(-1, 2).T
    forces = compute_outputs(potential, atoms)[1]
    np.testing.assert_allclose(forces.ravel(), (minus - plus) / (2 * step), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", ["crystal", "slab"])
def test_stress_matches_finite_differences(potential, name):
    atoms, step, strained = STRUCTURES[name](), 1e-6, []
    for strain in np.eye(9).reshape(9, 3, 3):
        for sign in (1, -1):
            strained.append(atoms.copy())
            strained[-1].set_cell(atoms.cell @ (np.eye(3) + sign * step * strain), scale_atoms=True)
    plus, minus = compute_outputs(potential, *strained)[0].reshape(-1, 2).T
    expected = (plus - minus) / (2 * step) / atoms.get_volume()
    np.testing.assert_allclose(
        compute_outputs(potential, atoms)[2].ravel(), expected, rtol=1e-5, atol=1e-8
    )


def test_parameter_gradients_match_finite_differences(potential):
    def compute_loss():
        prediction = potential.predict([create_crystal(), molecule("H2O")], stress=True)
        return sum(tensor.square().sum() for tensor in prediction)

    parameters = list(potential.parameters())
    gradients = torch.autograd.grad(compute_loss(), parameters)
    with torch.no_grad():
        for parameter, gradient in zip(parameters, gradients, strict=True):
            original, step = parameter.clone(), 1e-6 * gradient / gradient.norm()
            losses = []
            for value in (original + step, original - step, original):
                parameter.copy_(value)
                losses.append(compute_loss().item())
            assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(gradient.norm().item(), rel=1e-4)


@pytest.mark.parametrize("fragment", ["O", "OH2"])
def test_energy_and_forces_are_continuous_at_cutoff(potential, fragment):
    def evaluate_at_distance(distance):
        positions = [[distance, 0, 0], [0, 0, 0], [-0.6, 0.8, 0], [-0.6, -0.8, 0]]
        return compute_outputs(
            potential, Atoms(f"C{fragment}", positions[: len(Atoms(fragment)) + 1])
        )

    cutoff = potential.network.cutoff
    inside, outside = evaluate_at_distance(cutoff - 1e-6), evaluate_at_distance(cutoff + 1e-6)
    assert abs(evaluate_at_distance(cutoff - 1.5)[0] - outside[0]) > 1e-6
    np.testing.assert_allclose(inside[0], outside[0], rtol=0, atol=1e-10)
    np.testing.assert_allclose(inside[1], outside[1], rtol=0, atol=1e-4)


def test_atoms_beyond_cutoff_equal_isolated_atoms(potential):
    distant = Atoms("HO", [[0, 0, 0], [30, 0, 0]])
    (hydrogen, oxygen, pair_energy), forces, _ = compute_outputs(
        potential, Atoms("H"), Atoms("O"), distant
    )
    assert pair_energy == pytest.approx(hydrogen + oxygen)
    assert not forces.any()
    assert_outputs_close(compute_outputs(potential, Atoms("H"))[:2], [[hydrogen], [[0, 0, 0]]])


def test_unknown_element_is_rejected(potential):
    with pytest.raises(ZooError, match=r"not trained on S\. Its elements are: H, C, N, O, Cu"):
        compute_outputs(potential, molecule("SH2"))


SYMMETRIC_STRUCTURES = [
    molecule("CH4"),
    Atoms("C"),
    *(Atoms("CO2", np.outer([0, 1.16, -1.16], axis)) for axis in np.eye(3)),
]


@pytest.mark.parametrize(
    "structure", SYMMETRIC_STRUCTURES, ids=["CH4", "C", "CO2 x", "CO2 y", "CO2 z"]
)
def test_derivatives_are_finite_where_equivariant_features_vanish(potential, structure):
    prediction = potential.predict([structure])
    loss = prediction.energy.sum() + prediction.forces.square().sum()
    assert all(g.isfinite().all() for g in torch.autograd.grad(loss, list(potential.parameters())))

    graph = potential.collate_structures([potential.prepare_structure(structure)]).graph

    def compute_energy(displacements):
        vectors = graph.vectors + displacements[graph.neighbors] - displacements[:, None]
        return potential.network(graph._replace(vectors=vectors))[0].sum()

    hessian = torch.autograd.functional.hessian(compute_energy, torch.zeros_like(prediction.forces))
    displaced = structure.copy()
    displaced.positions[0, 1] += 1e-6
    force_difference = (
        compute_outputs(potential, structure)[1] - compute_outputs(potential, displaced)[1]
    )
    assert hessian.isfinite().all()
    np.testing.assert_allclose(hessian[0, 1], force_difference / 1e-6, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("spec", SPECS[:2], ids=str)
def test_mixed_precision_matches_float32(spec):
    """Check that hidden matrix products use bfloat16, and geometry and energy sums do not."""
    potential, atoms = create_random_potential(spec, torch.float32), STRUCTURES["molecule"]()
    potential.offsets.add_(1e5 / 3)
    reference = potential.predict([atoms])
    output_dtypes = {}

    def record_dtype(module, _, output):
        output_dtypes[type(module).__name__] = getattr(output[0], "dtype", None)

    for module in potential.modules():
        module.register_forward_hook(record_dtype)
    atoms.translate([1000.0, 0, 0])
    with torch.autocast("cpu", torch.bfloat16):
        mixed = potential.predict([atoms])
    mixed.forces.square().sum().backward()

    assert output_dtypes["DegreeLinear"] == torch.bfloat16
    assert (
        output_dtypes["SphericalHarmonics"]
        == output_dtypes[type(potential.network).__name__]
        == torch.float32
    )
    assert abs(mixed.energy - reference.energy) < 0.1
    assert 0 < (mixed.forces - reference.forces).norm() < 0.1 * reference.forces.norm()
    assert mixed.forces.sum(0).abs().max() < 1e-5
    assert all(p.grad.isfinite().all() for p in potential.parameters() if p.grad is not None)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("separation", [3.0, 6.0, 30.0, 80.0])
def test_complete_graph_matches_neighbor_search(name, separation):
    potential, atoms = create_random_potential({"type": name}), molecule("CH3CH2OH")
    atoms += Atoms("NH", [[0, 0, separation], [0, 1, separation]])
    assert (build_complete_graph(atoms, torch.float64) is None) == (separation > PADDING_DISTANCE)
    expected = potential(potential.collate_structures([potential.prepare_structure(atoms)]))
    torch.testing.assert_close(potential.predict(atoms)[:2], expected[:2], rtol=0, atol=1e-11)
