"""Losses and metrics of `EnergyTarget`, compared with their closed-form expressions."""

import numpy as np
import pytest
import torch
from ase import units
from ase.build import molecule

from tests.helpers import (
    SMALL_NETWORK,
    attach_labels,
    create_random_potential,
    generate_copper_frames,
    load_ethanol_frames,
    write_xyz,
)
from zoo.data.batches import BatchDataset
from zoo.data.reading import read_frames
from zoo.data.selection import select_all_frames
from zoo.targets import EnergyTarget

KCAL = units.kcal / units.mol


def create_target_setup(path, frames, **options):
    subset = select_all_frames(read_frames(write_xyz(path, frames)))
    potential, target = create_random_potential(SMALL_NETWORK), EnergyTarget(**options)
    target.calibrate_scales(subset)
    return potential, target, BatchDataset(subset, potential)


def compute_errors(potential, frames):
    with torch.no_grad():
        energy, forces, _ = potential.predict(frames)
    return (
        energy.numpy() - [atoms.get_potential_energy() for atoms in frames],
        forces.numpy() - np.vstack([atoms.get_forces() for atoms in frames]),
    )


def test_squared_loss_and_metrics_match_tutorial_formulas(tmp_path):
    frames = load_ethanol_frames(4)
    options = dict(
        loss="squared", unit="kcal/mol", denominator=1, energy_weight=0.5, forces_weight=0.5
    )
    potential, target, batches = create_target_setup(tmp_path / "a.xyz", frames, **options)
    potential.offsets[8] = frames[0].get_potential_energy()
    energy, forces = (error / KCAL for error in compute_errors(potential, frames))
    expected = np.mean(energy**2) / 2 + np.mean(forces**2) / 2
    assert target.compute_batch_loss(potential, batches[np.arange(4)]).item() == pytest.approx(
        expected
    )

    for indices in ([0], [1, 2, 3], []):  # Unequal batch sizes, and an empty padding batch.
        target.evaluate_batch(potential, batches[np.array(indices, dtype=int)])
    loss, scores = target.finish_evaluation()
    assert loss == pytest.approx(expected)
    assert [(score.quantity, score.unit) for score in scores] == [
        ("energy", "kcal/mol"),
        ("energy_per_atom", "kcal/mol/atom"),
        ("forces", "kcal/mol/Å"),
    ]
    for score, error in zip(scores, [energy, energy / 9, forces], strict=True):
        assert (score.mae, score.rmse) == pytest.approx(
            (abs(error).mean(), np.mean(error**2) ** 0.5)
        )


def test_config_weight_scales_frame_loss(tmp_path):
    frames, losses = load_ethanol_frames(2), []
    frames[1].info["config_weight"] = 1
    for weight in (1, 2, 4):
        frames[0].info["config_weight"] = weight
        potential, target, batches = create_target_setup(tmp_path / f"{weight}.xyz", frames)
        losses.append(target.compute_batch_loss(potential, batches[np.arange(2)]).item())
    assert losses[2] - losses[0] == pytest.approx(3 * (losses[1] - losses[0]))
    assert losses[1] > losses[0] > 0


def test_default_loss_with_stress_matches_formula(tmp_path):
    frames = generate_copper_frames(3)
    potential, target, batches = create_target_setup(
        tmp_path / "a.xyz", frames, energy_weight=2, stress_weight=3
    )
    energy, forces = compute_errors(potential, frames)
    stress = potential.predict(frames, stress=True).stress.detach().numpy()
    virials = [
        (tensor - atoms.get_stress(voigt=False)) * atoms.get_volume()
        for tensor, atoms in zip(stress, frames, strict=True)
    ]
    rms = np.sqrt(np.mean([atoms.get_forces() ** 2 for atoms in frames]))
    expected = (
        2 * np.abs(energy).mean() / 4**0.5
        + np.linalg.norm(forces, axis=1).mean()
        + 3 * np.linalg.norm(virials, axis=(1, 2)).mean() / 4
    ) / rms
    assert target.compute_batch_loss(potential, batches[np.arange(3)]).item() == pytest.approx(
        expected, abs=1e-3
    )


def test_batch_loss_is_mean_of_frame_losses_and_ignores_missing_labels(tmp_path):
    frames = [
        *generate_copper_frames(1),
        attach_labels(molecule("H2O"), energy=1.0),
        molecule("CH4"),
    ]
    potential, target, batches = create_target_setup(tmp_path / "a.xyz", frames)
    frame_losses = [
        target.compute_batch_loss(potential, batches[np.array([index])]).item()
        for index in range(3)
    ]
    batch_loss = target.compute_batch_loss(potential, batches[np.arange(3)])
    assert frame_losses[2] == pytest.approx(0, abs=1e-12)
    assert batch_loss.item() == pytest.approx(np.mean(frame_losses))
    assert all(
        g.isfinite().all() for g in torch.autograd.grad(batch_loss, list(potential.parameters()))
    )
