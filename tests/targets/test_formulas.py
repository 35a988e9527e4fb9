"""Losses of JSON targets, compared with closed-form expressions of the potential's energies."""

import json

import numpy as np
import pytest
import torch

import zoo
from tests.helpers import SMALL_NETWORK, create_random_potential
from tests.potentials.smirnoff.helpers import (
    KCAL,
    assert_gradient_matches_finite_differences,
    compute_energies,
    create_entry,
    generate_rattled_conformers,
    load_small_force_field,
    write_entries,
)
from zoo.data.dataset import FrameDataset
from zoo.data.paths import BUNDLED_DIRECTORY
from zoo.targets import DimerTarget, EnergyTarget
from zoo.targets.composite import CompositeLoss

ETHANOL, METHANOL = generate_rattled_conformers("CCO", 3), generate_rattled_conformers("CO", 2)
LABELS = np.array([1.5, 0.3, 2.3, 10.0, 11.0])
WEIGHTS = np.array([1, 1, 0.5, 2, 1])


@pytest.fixture
def conformers_path(tmp_path):
    return write_entries(
        tmp_path / "qm.json",
        create_entry(ETHANOL, LABELS[:3], weights=WEIGHTS[:3].tolist()),
        create_entry(METHANOL, LABELS[3:], weights=WEIGHTS[3:].tolist()),
    )


def test_absolute_energy_loss_of_network_matches_formula(conformers_path):
    potential = create_random_potential(SMALL_NETWORK)
    expected = (
        np.mean(WEIGHTS * (compute_energies(potential, ETHANOL + METHANOL) - LABELS) ** 2) / 2**2
    )
    loss = EnergyTarget(conformers_path, denominator=2).compute_loss(potential)
    assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    "create_potential", [load_small_force_field, lambda: create_random_potential(SMALL_NETWORK)]
)
def test_relative_energies_are_referenced_to_lowest_labeled_conformer(
    conformers_path, create_potential
):
    potential, minimum_indices = create_potential(), [1, 1, 1, 3, 3]
    predicted, labels = (
        energies - energies[minimum_indices]
        for energies in (compute_energies(potential, ETHANOL + METHANOL), LABELS)
    )
    expected = np.mean(WEIGHTS * (predicted - labels) ** 2) / labels.var()
    target = EnergyTarget(conformers_path, denominator="std", energy_type="relative")
    assert target.compute_loss(potential).item() == pytest.approx(expected)
    assert target.residuals(potential).square().sum().item() == pytest.approx(expected)


def test_classical_force_field_loss_fits_one_offset_per_molecule(conformers_path):
    potential = load_small_force_field()
    errors = compute_energies(potential, ETHANOL + METHANOL) - LABELS
    for molecule_slice in (slice(0, 3), slice(3, 5)):
        errors[molecule_slice] -= np.average(
            errors[molecule_slice], weights=WEIGHTS[molecule_slice]
        )
    loss = EnergyTarget(conformers_path, denominator=1).compute_loss(potential)
    assert loss.item() == pytest.approx(np.mean(WEIGHTS * errors**2))


def test_force_loss_uses_declared_units(tmp_path):
    potential, labels = load_small_force_field(), np.random.default_rng(1).normal(size=(3, 9, 3))
    entry = create_entry(
        ETHANOL, compute_energies(potential, ETHANOL) * KCAL, forces=labels.tolist()
    )
    path = write_entries(tmp_path / "qm.json", entry, units={"energy": "eV"})
    errors = potential.predict(ETHANOL).forces.detach().numpy() - labels.reshape(-1, 3)
    target = EnergyTarget(path, denominator=1, unit="eV", forces_weight=3, suspect_labels="keep")
    assert target.compute_loss(potential).item() == pytest.approx(3 * np.mean(errors**2))
    assert_gradient_matches_finite_differences(lambda: target.compute_loss(potential), potential)


def test_dimer_loss_matches_coulomb_and_lennard_jones_formula(tmp_path):
    water = json.loads((BUNDLED_DIRECTORY / "s22x5_sample.json").read_text())["entries"][0]
    positions, charges = np.array(water["geometries"]), np.array([-0.834, 0.417, 0.417])
    distances = np.linalg.norm(positions[:, :3, None] - positions[:, None, 3:], axis=3)
    dispersion_term = (3.1507 / distances[:, 0, 0]) ** 6
    predicted = 332.0637 * (np.outer(charges, charges) / distances).sum((1, 2))
    errors = predicted + 4 * 0.1521 * (dispersion_term**2 - dispersion_term) - water["energies"]
    path, potential = write_entries(tmp_path / "dimers.json", water), load_small_force_field()

    expected = np.mean(errors**2) / np.var(water["energies"])
    assert DimerTarget(path).compute_loss(potential).item() == pytest.approx(expected, rel=1e-4)
    target = DimerTarget(path, distance_range=(2.5, 10.0), denominator=1)
    assert target.compute_loss(potential).item() == pytest.approx(np.mean(errors[3:] ** 2), 1e-4)
    exclusions = target.describe_exclusions(potential, target.splits.dataset.frames)
    assert "3 of 5 points" in exclusions[0][1]


def test_dimer_points_beyond_network_cutoff_are_reported():
    potential, target = create_random_potential(SMALL_NETWORK), DimerTarget("s22x5_sample.json")
    frames = FrameDataset(**target.data_options).frames
    assert "7 points are beyond" in target.describe_exclusions(potential, frames)[0][1]


@pytest.mark.parametrize(
    "create_potential",
    [load_small_force_field, lambda: create_random_potential(SMALL_NETWORK | {"layers": 1})],
)
def test_composite_loss_is_weighted_sum_with_correct_gradient(conformers_path, create_potential):
    targets = [
        EnergyTarget(conformers_path, weight=2.0, energy_type="relative"),
        DimerTarget("s22x5_sample.json", weight=0.3, distance_range=(1.5, 2.5)),
    ]
    potential, composite = create_potential(), CompositeLoss(targets)
    target_losses = [target.compute_loss(potential).item() for target in targets]
    batches = [next(target.iterate_batches(target.fitted_frames, potential)) for target in targets]
    assert composite(potential, batches)[0].item() == pytest.approx(
        2 * target_losses[0] + 0.3 * target_losses[1]
    )
    assert_gradient_matches_finite_differences(lambda: composite(potential, batches)[0], potential)
    composite.equalize_weights(potential)
    assert composite(potential, batches)[0].item() == pytest.approx(2.3)


def test_compute_loss_accepts_parameter_overrides(conformers_path):
    potential, target = load_small_force_field(), EnergyTarget(conformers_path)
    overrides = {name: 1.1 * values.detach() for name, values in potential.named_parameters()}
    loss = target.compute_loss(potential, overrides)
    assert loss != target.compute_loss(potential)
    potential.load_state_dict(overrides)
    assert loss == target.compute_loss(potential)


def test_relaxation_lowers_energy_and_preserves_gradient_accuracy(monkeypatch):
    monkeypatch.setattr("zoo.targets.scans.FMAX", 1e-6)
    potential = load_small_force_field(
        [{"section": "ProperTorsions"}, {"section": "Angles", "attribute": "angle"}]
    )
    target = EnergyTarget("alcohol_scans.json", energy_type="relative", relax=True)
    assert_gradient_matches_finite_differences(
        lambda: target.compute_loss(potential), potential, 1e-3, 1e-2
    )
    batch = next(target.iterate_batches(target.fitted_frames, potential))
    with torch.no_grad():
        relaxed_energies = target.relaxation.compute_relaxed_energies(potential, batch)
        assert (relaxed_energies < potential.compute_energies(batch.inputs)).all()


def test_relaxation_prevents_collapse_of_hydrogen_without_vdw_radius(tmp_path):
    frames = generate_rattled_conformers("OCCO", 2)
    charges = [-1.5, 0, 0, -1.5, 1.5, 0, 0, 0, 0, 1.5]
    for atoms in frames:
        atoms.set_dihedral(0, 1, 2, 3, 0, indices=[3, 7, 8, 9])
    scan = create_entry(frames, [0, 1], dihedral=[0, 1, 2, 3], angles=[0, 0], charges=charges)
    target = EnergyTarget(write_entries(tmp_path / "a.json", scan), relax=True)
    target.compute_loss(load_small_force_field())
    (positions,) = target.relaxation.positions.values()
    min_distance = min(np.linalg.norm(positions[h] - positions[o]) for h, o in ((4, 3), (9, 0)))
    assert min_distance == pytest.approx(1.2, abs=0.05)


def test_single_conformer_entries_share_molecule_offset(tmp_path):
    frames, labels = generate_rattled_conformers("CCO", 3), [0.0, 2.0, 5.0]
    potential = load_small_force_field()
    entries = [create_entry([atoms], [label]) for atoms, label in zip(frames, labels, strict=True)]
    target = EnergyTarget(write_entries(tmp_path / "a.json", *entries), denominator=1.0)
    expected = np.var(compute_energies(potential, frames) - labels)
    assert target.compute_loss(potential).item() == pytest.approx(expected)
    with pytest.raises(zoo.ZooError, match="several conformers"):
        EnergyTarget(write_entries(tmp_path / "b.json", entries[0])).compute_loss(potential)
