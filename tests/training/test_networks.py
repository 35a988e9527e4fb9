"""End-to-end training of neural network potentials."""

import csv

import ase.io
import numpy as np
import pytest
import torch
from ase import units
from ase.build import bulk, molecule
from ase.filters import FrechetCellFilter
from ase.md.nose_hoover_chain import IsotropicMTKNPT
from ase.optimize import BFGS
from lightning.pytorch import Trainer

import zoo
from tests.helpers import (
    SMALL_NETWORK,
    SMALL_NETWORK_OPTIONS,
    attach_labels,
    generate_copper_frames,
    load_ethanol_frames,
    parse_table_row,
    read_weights,
    run_fit,
    write_xyz,
)
from zoo.tasks.force_field import ForceField
from zoo.tasks.force_field_data import ForceFieldData


def read_metric(run, name):
    with (run / "metrics.csv").open(encoding="utf-8") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def test_default_config_converges_on_dft_labels(trained_run):
    assert read_metric(trained_run, "val/forces_mae [meV/Å]")[-1] < 30  # Label RMS: 1,150 meV/Å.
    assert read_metric(trained_run, "val/energy_mae [meV]")[-1] < 10


@pytest.mark.filterwarnings("ignore")
def test_lightning_trainer_fits_validates_tests_and_predicts(tmp_path, ethanol_file):
    trainer = Trainer(max_epochs=1, accelerator="cpu", default_root_dir=tmp_path)
    datamodule = ForceFieldData(str(ethanol_file))
    trainer.fit(ForceField(SMALL_NETWORK, compile=False), datamodule)
    path = trainer.checkpoint_callback.best_model_path

    trainer = Trainer(accelerator="cpu", logger=False)
    model = ForceField(SMALL_NETWORK, compile=False)
    assert trainer.validate(model, datamodule, ckpt_path=path)[0]["val/loss"] > 0
    (scores,) = trainer.test(model, datamodule)
    forces = torch.cat([prediction.forces for prediction in trainer.predict(model, datamodule)])
    frames = load_ethanol_frames(60)
    torch.testing.assert_close(
        forces, zoo.load(path, False).predict(frames).forces, atol=1e-5, rtol=0
    )
    errors = forces.view(60, 9, 3).numpy() - [atoms.get_forces() for atoms in frames]
    expected = 1e3 * np.abs(errors[datamodule.dataset.splits.test.indices]).mean()
    assert scores["test/forces_mae [meV/Å]"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("scale", "shift", "options"),
    [(1.0, 1e6, []), (units.mol / units.kcal, 0.0, ["--data.energy_unit=kcal/mol"])],
    ids=["1e6 eV shift", "kcal/mol"],
)
def test_training_is_invariant_to_energy_shift_and_unit(tmp_path, capsys, scale, shift, options):
    def train_and_evaluate(name, scale, shift, *options):
        frames = [
            attach_labels(
                atoms,
                energy=atoms.get_potential_energy() * scale + shift,
                forces=atoms.get_forces() * scale,
            )
            for atoms in load_ethanol_frames(60)
        ]
        path = tmp_path / f"{name}.traj"
        ase.io.write(path, frames)
        run = run_fit(
            tmp_path,
            *SMALL_NETWORK_OPTIONS,
            "--data.path",
            path,
            "--trainer.max_epochs=3",
            *options,
        )
        output = capsys.readouterr().out
        energy = zoo.Calculator(run / "best.ckpt").get_potential_energy(frames[0]) - shift
        return [
            *parse_table_row(output, "Energy"),
            *parse_table_row(output, "Forces"),
            1e3 * energy,
        ]

    assert train_and_evaluate("transformed", scale, shift, *options) == pytest.approx(
        train_and_evaluate("baseline", 1, 0), abs=0.01
    )


def test_weighted_targets_match_equivalent_single_target(tmp_path, ethanol_file):
    def fit_targets(targets):
        options = ["--data.path", ethanol_file, "--trainer.max_steps=5", "--trainer.precision=64"]
        return run_fit(tmp_path, *SMALL_NETWORK_OPTIONS, *options, f"--model.targets={targets}")

    one_target_run = fit_targets("[{type: energy, energy_weight: 2, forces_weight: 3}]")
    two_target_run = fit_targets(
        "[{weight: 2, energy_weight: 1, forces_weight: 0}, {weight: 3, energy_weight: 0}]"
    )
    torch.testing.assert_close(
        read_weights(two_target_run / "last.ckpt"), read_weights(one_target_run / "last.ckpt")
    )
    assert read_metric(two_target_run, "val/loss") == pytest.approx(
        read_metric(one_target_run, "val/loss")
    )


@pytest.mark.parametrize("limit", ["--trainer.max_time=3s", "--trainer.max_epochs=20"])
def test_learning_rate_decays_toward_zero_at_training_limit(tmp_path, ethanol_file, limit):
    options = ["--trainer.val_check_interval=13", "--model.warmup_steps=0"]
    run = run_fit(tmp_path, *SMALL_NETWORK_OPTIONS, "--data.path", ethanol_file, *options, limit)
    learning_rates = read_metric(run, "learning_rate")
    assert learning_rates == sorted(learning_rates, reverse=True)
    assert learning_rates[-1] < 0.2 * learning_rates[0]


@pytest.mark.parametrize("precision", ["64", "bf16-mixed"])
def test_training_converges_at_each_precision(tmp_path, ethanol_file, precision):
    options = ["--trainer.max_steps=150", "--trainer.val_check_interval=10"]
    run = run_fit(
        tmp_path,
        *SMALL_NETWORK_OPTIONS,
        "--data.path",
        ethanol_file,
        *options,
        "--trainer.precision",
        precision,
    )
    losses = read_metric(run, "val/loss")
    assert losses[-1] < 0.5 * losses[0]
    dtype = next(zoo.load(run / "best.ckpt").parameters()).dtype
    assert dtype == (torch.float64 if precision == "64" else torch.float32)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["32", "64", "bf16-mixed", "16-mixed"])
def test_gpu_training_converges_at_each_precision(tmp_path, ethanol_file, caplog, precision):
    options = [
        "--trainer.max_steps=150",
        "--trainer.val_check_interval=10",
        "--trainer.accelerator=cuda",
        "--model.compile=wait",
    ]
    run = run_fit(
        tmp_path,
        *SMALL_NETWORK_OPTIONS,
        "--data.path",
        ethanol_file,
        *options,
        "--trainer.precision",
        precision,
    )
    losses = read_metric(run, "val/loss")
    assert losses[-1] < 0.5 * losses[0]
    assert "slower" not in caplog.text  # Neither the compiler nor a capture fell back.
    cpu_calculator, gpu_calculator = (
        zoo.Calculator(run / "best.ckpt", device=name) for name in ("cpu", "cuda")
    )
    (atoms,) = load_ethanol_frames(1)
    np.testing.assert_allclose(
        gpu_calculator.get_forces(atoms), cpu_calculator.get_forces(atoms), atol=1e-4
    )


def test_num_workers_does_not_change_weights(tmp_path, ethanol_file, quick_run):
    options = ["--data.path", ethanol_file, "--trainer.max_epochs=2", "--data.num_workers=2"]
    run = run_fit(tmp_path, *SMALL_NETWORK_OPTIONS, *options)
    torch.testing.assert_close(
        read_weights(run / "last.ckpt"), read_weights(quick_run / "last.ckpt")
    )


def test_fine_tuning_preserves_accuracy_and_adds_elements(tmp_path, trained_run):
    shifted_frames = [
        attach_labels(atoms, energy=atoms.get_potential_energy() + 50, forces=atoms.get_forces())
        for atoms in load_ethanol_frames(30)
    ]
    ammonia = attach_labels(molecule("NH3"), energy=-1500.0, forces=np.zeros((4, 3)))
    path = write_xyz(tmp_path / "new.xyz", [*shifted_frames, ammonia])
    options = ["--model.compile=false", "--data.path", path, "--trainer.max_steps=10"]
    run = run_fit(tmp_path, *options, "--model.start_from", trained_run / "best.ckpt")
    assert read_metric(run, "val/forces_mae [meV/Å]")[-1] < 80
    calculator = zoo.Calculator(run / "best.ckpt")
    assert calculator.get_potential_energy(ammonia) == pytest.approx(-1500, abs=0.1)
    assert calculator.get_potential_energy(shifted_frames[0]) == pytest.approx(
        shifted_frames[0].get_potential_energy(), abs=0.1
    )


@pytest.mark.filterwarnings("ignore")
def test_stress_trained_model_reproduces_lattice_constant_and_compression(tmp_path, capsys):
    path = write_xyz(tmp_path / "copper.xyz", generate_copper_frames(60))
    run = run_fit(
        tmp_path,
        *SMALL_NETWORK_OPTIONS,
        "--data.path",
        path,
        "--trainer.max_steps=400",
        "--data.batch_size=4",
    )
    assert parse_table_row(capsys.readouterr().out, "Stress")[0] < 3  # Label RMS: 25 meV/Å³.

    atoms = bulk("Cu", a=3.66, cubic=True)
    atoms.calc = zoo.Calculator(run / "best.ckpt", compile=False)
    assert BFGS(FrechetCellFilter(atoms), logfile=None).run(fmax=0.002, steps=50)
    assert atoms.cell.lengths() == pytest.approx(3.59, abs=0.01)  # EMT's lattice constant

    relaxed_volume, volumes = atoms.get_volume(), []
    atoms.rattle(0.03)
    npt = IsotropicMTKNPT(atoms, 4 * units.fs, 100, 3 * units.GPa, 100 * units.fs, 300 * units.fs)
    npt.attach(lambda: volumes.append(atoms.get_volume()))
    npt.run(300)
    assert 0.96 < np.mean(volumes) / relaxed_volume < 0.995  # A bulk modulus of 135 GPa gives 0.98.
