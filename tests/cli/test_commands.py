"""End-to-end tests of `zoo fit`, `zoo validate` and `zoo test`."""

import shutil

import numpy as np
import pytest
import yaml
from ase import units
from ase.build import molecule

from tests.helpers import (
    SMALL_NETWORK_OPTIONS,
    attach_labels,
    load_ethanol_frames,
    parse_table_row,
    read_weights,
    run_cli,
    run_cli_process,
    run_fit,
    write_xyz,
)
from zoo import Calculator
from zoo.tasks.force_field import ForceField
from zoo.utils.files import list_shipped_files

KCAL = units.kcal / units.mol


def test_fit_writes_run_files_and_prints_summary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_cli_process(
        "fit", "--config", "force_field", "--trainer.max_steps=3", "--model.compile=false"
    )
    assert (result.returncode, result.stderr) == (0, "")
    (run,) = (tmp_path / "runs").iterdir()
    expected_files = {"best.ckpt", "last.ckpt", "config.yaml", "metrics.csv", "report.html"}
    assert {path.name for path in run.iterdir()} == expected_files
    for text in ("1,200 of 9 atoms", "H, C, O", "in eV/Å", "1,020 to train", "Test MAE", "meV/Å"):
        assert text in result.stdout
    (atoms,) = load_ethanol_frames(1)
    exec("\n".join(line.strip() for line in result.stdout.splitlines()[-2:]), {"atoms": atoms})
    assert isinstance(atoms.calc, Calculator)


def test_saved_config_reproduces_run_in_new_directory(tmp_path, quick_run):
    first = run_fit(tmp_path, "--config", quick_run / "config.yaml")
    second = run_fit(tmp_path, "--config", quick_run / "config.yaml")
    for name, value in read_weights(quick_run / "best.ckpt").items():
        assert value.equal(read_weights(first / "best.ckpt")[name])
    assert first != second


def test_default_config_matches_constructor_defaults():
    config_path = list_shipped_files("configs", ".yaml")["force_field"]
    configured = ForceField(**yaml.safe_load(config_path.read_text())["model"])
    assert configured.recipe == ForceField().recipe
    assert configured.potential.spec == ForceField().potential.spec


def test_md17_config_matches_tutorial_split_and_initial_error(tmp_path, capsys):
    options = [
        "--data.path=ethanol_pbe",
        "--trainer.max_epochs=1",
        "--trainer.limit_train_batches=3",
    ]
    run_fit(tmp_path, "--config", "configs/md17_ethanol.yaml", *options, "--model.compile=false")
    output = capsys.readouterr().out
    assert "900 to train, 100 to validate" in output
    # The tutorial's initial force MAE is 19.4 kcal/mol/Å.
    assert 15 < parse_table_row(output, "Forces")[0] < 25


def test_evaluation_restores_splits_from_any_working_directory(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frames = [
        attach_labels(
            atoms, energy=atoms.get_potential_energy() / KCAL, forces=atoms.get_forces() / KCAL
        )
        for atoms in load_ethanol_frames(40)
    ]
    write_xyz(tmp_path / "a.xyz", frames)
    options = [
        "--data.path=a.xyz",
        "--data.seed=5",
        "--data.energy_unit=kcal/mol",
        "--trainer.max_epochs=1",
    ]
    checkpoint_path = run_fit(tmp_path / "runs", *SMALL_NETWORK_OPTIONS, *options) / "best.ckpt"
    expected = parse_table_row(capsys.readouterr().out, "Forces")

    def compute_force_errors(*arguments):
        assert run_cli(*arguments, "--ckpt_path", checkpoint_path, "--model.compile=false") == 0
        return parse_table_row(capsys.readouterr().out, "Forces")

    monkeypatch.chdir(tmp_path / "runs")
    assert compute_force_errors("validate") + compute_force_errors("test") == expected
    copy_path = shutil.copy(tmp_path / "a.xyz", tmp_path / "copy.xyz")
    assert compute_force_errors("test", "--data.path", copy_path) == expected[2:]

    # A test file may use the training file's energy unit or the default unit of its format.
    ev_path = write_xyz(tmp_path / "ev.xyz", load_ethanol_frames(40))
    full_file_errors = compute_force_errors("test", "--data.test_path", copy_path)
    assert compute_force_errors("test", "--data.test_path", ev_path) == pytest.approx(
        full_file_errors, abs=0.002
    )

    write_xyz(tmp_path / "a.xyz", frames[1:])
    assert run_cli("test", "--ckpt_path", checkpoint_path) == 1
    assert "differ from those that the checkpoint was trained on" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--data.test_path", "--data.path"])
def test_evaluation_uses_all_frames_of_new_file(tmp_path, capsys, quick_run, option):
    frames, checkpoint_path = load_ethanol_frames(33, start=100), quick_run / "best.ckpt"
    assert (
        run_cli(
            "test", "--ckpt_path", checkpoint_path, option, write_xyz(tmp_path / "a.xyz", frames)
        )
        == 0
    )
    calculator = Calculator(checkpoint_path, compile=False)
    errors = 1e3 * np.array([calculator.get_forces(atoms) - atoms.get_forces() for atoms in frames])
    expected = [np.abs(errors).mean(), np.sqrt(np.mean(errors**2))]
    assert parse_table_row(capsys.readouterr().out, "Forces") == pytest.approx(expected, abs=0.002)


def test_evaluation_requires_energy_unit_for_ambiguous_file(tmp_path, capsys):
    frames = [
        attach_labels(atoms, energy=float(index))
        for index, atoms in enumerate(load_ethanol_frames(20))
    ]
    options = ["--data.path", write_xyz(tmp_path / "a.xyz", frames[:10]), "--trainer.max_steps=1"]
    checkpoint_path = (
        run_fit(tmp_path, *SMALL_NETWORK_OPTIONS, *options, "--data.energy_unit=kcal/mol")
        / "best.ckpt"
    )
    arguments = [
        "test",
        "--ckpt_path",
        checkpoint_path,
        "--data.test_path",
        write_xyz(tmp_path / "b.xyz", frames[10:]),
    ]
    assert run_cli(*arguments) == 1
    assert "training files required --data.energy_unit kcal/mol" in capsys.readouterr().err
    assert run_cli(*arguments, "--data.energy_unit=eV") == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit --data.path missing.xyz", "missing.xyz: no such file"),
        ("fit --config nothing", "The shipped configs are composite, force_field"),
        ("fit --config typo.yaml", "lerning_rate"),
        ("fit --config broken.yaml", "broken.yaml"),
        ("fit --data.pathh a.xyz", "--data.pathh"),
        ("fit --model.potential.chanels 3", "no option 'chanels'"),
        ("fit --model.potential.type mace", "must be one of heron, mpnn"),
        ("fit --model.potential.cutoff 500", "cutoff must be a number from 1 to 20"),
        ("fit --model.targets [{weight:-1}]", "weight"),
        ("fit --model.learning_rate -1", "learning_rate must be"),
        ("fit --data.train_size 5000", "has 1200 usable frames"),
        ("fit --data.batch_size 0", "batch_size must be"),
        (
            "fit --data.test_path ammonia.xyz",
            "ammonia.xyz, frame 1: the model was not trained on N",
        ),
        ("fit --trainer.max_time soon", "max_time must be like"),
        ("fit --trainer.precision bf16-true", "precision must be"),
        ("fit --trainer.accelerator abacus", "invalid accelerator name"),
        ("fit --trainer.default_root_dir typo.yaml/runs", "cannot be written"),
        ("fit --ckpt_path last.ckpt", "last.ckpt: cannot be read"),
        ("fit --trainer.limit_val_batches 0", "frames are required, but limit_val_batches=0"),
        ("fit --data.test_path ethanol_pbe", "is in both --data.path and --data.test_path"),
        ("fit --seed_everything -1", "--seed_everything must be an integer from 0"),
        ("fit --trainer.val_check_interval 0", "val_check_interval must be greater than 0"),
        ("test", "needs --ckpt_path"),
        ("train", "'train' is not a command"),
    ],
)
def test_invalid_arguments_fail_before_training(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.yaml").write_text("model:\n  lerning_rate: 1\n")
    (tmp_path / "broken.yaml").write_text("model: [\n")
    write_xyz(tmp_path / "ammonia.xyz", [attach_labels(molecule("NH3"), energy=0.0)])
    assert run_cli(*arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_file_names_are_escaped_in_terminal_and_html_output(tmp_path, capsys):
    path = write_xyz(tmp_path / "<script>[red]$x$.xyz", load_ethanol_frames(10))
    run = run_fit(tmp_path, *SMALL_NETWORK_OPTIONS, "--data.path", path, "--trainer.max_steps=1")
    assert path.name in capsys.readouterr().out
    page = (run / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;[red]" in page
