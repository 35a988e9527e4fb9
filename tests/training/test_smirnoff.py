"""End-to-end fits of SMIRNOFF force fields and networks to multiple targets."""

import json
import sys

import numpy as np
import pytest
import torch
import yaml

import zoo
from tests.helpers import (
    SMALL_NETWORK,
    SMALL_NETWORK_OPTIONS,
    parse_table_row,
    read_weights,
    run_cli,
    run_cli_process,
    run_fit,
    write_xyz,
)
from tests.potentials.smirnoff.helpers import (
    KCAL,
    SMALL_TEXT,
    compute_energies,
    create_entry,
    generate_rattled_conformers,
    load_small_force_field,
    write_entries,
)
from zoo.data.paths import BUNDLED_DIRECTORY
from zoo.targets import BaseTarget, DimerTarget

TARGETS = [
    {"type": "energy", "dataset": "alcohol_scans.json", "energy_type": "relative"},
    {"type": "dimer", "dataset": "s22x5_sample.json", "weight": 0.3},
]
SMIRNOFF_OPTIONS = ["--model.force_field=small.offxml", f"--model.targets={json.dumps(TARGETS)}"]
CUSTOM_TARGET_SOURCE = """
import torch
from zoo.targets import BaseTarget

class Stiffness(BaseTarget):
    def __init__(self, dataset, weight=1.0, **kwargs):
        super().__init__(weight=weight)
        self.dataset = self.load_dataset(dataset)

    def compute_loss(self, system, parameters):
        return torch.mean((parameters["Bonds.k"] - torch.tensor(self.dataset["values"])) ** 2)
"""


@pytest.fixture(scope="module")
def smirnoff_run(tmp_path_factory):
    return run_fit(tmp_path_factory.mktemp("classical"), *SMIRNOFF_OPTIONS)


def test_perturbed_parameters_are_recovered(tmp_path):
    reference, entries = load_small_force_field(), []
    for smiles in ("CCO", "CCCO", "CO"):
        frames = generate_rattled_conformers(smiles, 12, 0.07)
        forces = reference.predict(frames).forces.detach().view(12, -1, 3) / KCAL
        entries.append(
            create_entry(frames, compute_energies(reference, frames) + 100, forces=forces.tolist())
        )
    perturbed_text = SMALL_TEXT
    for old, new in (("1.42", "1.45"), ("520", "440"), ("110 * d", "113 * d"), ("3.2 *", "3.3 *")):
        perturbed_text = perturbed_text.replace(f'"{old}', f'"{new}')
    (tmp_path / "perturbed.offxml").write_text(perturbed_text.replace('k2="0.0', 'k2="0.4'))
    result = zoo.TrainingConfig(
        force_field=tmp_path / "perturbed.offxml",
        targets=[{"type": "energy", "dataset": write_entries(tmp_path / "qm.json", *entries)}],
        train=[{"section": name} for name in ("Bonds", "Angles", "ProperTorsions", "vdW")],
        prior=0,
        default_root_dir=tmp_path,
    ).fit()
    for name, values in zoo.load(result.offxml).file_tables.items():
        torch.testing.assert_close(values, reference.file_tables[name], rtol=1e-4, atol=1e-6)


def test_checkpoint_matches_exported_offxml_and_lowers_loss(smirnoff_run):
    (atoms,), energies = generate_rattled_conformers("CCO"), []
    for model in (smirnoff_run / "best.ckpt", smirnoff_run / "fitted.offxml", "small.offxml"):
        atoms.calc = zoo.Calculator(model, smiles="CCO")
        energies.append(atoms.get_potential_energy())
    assert energies[0] == pytest.approx(energies[1], abs=1e-10)
    assert energies[0] != pytest.approx(energies[2])
    target = DimerTarget("s22x5_sample.json")
    losses = [
        target.compute_loss(zoo.load(path)) for path in (smirnoff_run / "best.ckpt", "small.offxml")
    ]
    assert losses[0] < losses[1]


def test_report_lists_changed_and_unused_parameters(smirnoff_run):
    page = (smirnoff_run / "report.html").read_text()
    for text in ("RMSE before", "torsion profiles", "dimer curves", "Changed parameters"):
        assert text in page
    assert "Bonds.k of b-alkene, b-ring" in page.partition("that no target depends on")[2]


def test_evaluation_and_prediction_require_no_config(smirnoff_run, tmp_path, capsys):
    checkpoint_option = f"--ckpt_path={smirnoff_run / 'best.ckpt'}"
    assert run_cli("validate", checkpoint_option) == run_cli("test", checkpoint_option) == 0
    capsys.readouterr()
    # Translate the geometries, because training frames are excluded from the test set.
    entries = json.loads((BUNDLED_DIRECTORY / "s22x5_sample.json").read_text())["entries"]
    for dimer in entries:
        dimer["geometries"] = (np.array(dimer["geometries"]) + 1).tolist()
    test_path_option = f"--data.test_path={write_entries(tmp_path / 'dimers.json', *entries)}"
    compute_loss = DimerTarget("s22x5_sample.json", denominator=1).compute_loss
    for option, model in (
        (checkpoint_option, smirnoff_run / "best.ckpt"),
        (SMIRNOFF_OPTIONS[0], "small.offxml"),
    ):
        assert run_cli("test", option, test_path_option) == 0
        rmse = parse_table_row(capsys.readouterr().out, "Interaction energy")[1]
        assert rmse == pytest.approx(compute_loss(zoo.load(model)).item() ** 0.5, abs=1e-3)
    structures = write_xyz(tmp_path / "in.xyz", generate_rattled_conformers("CCO", 2))
    options = ["--data.path", structures, "--output", tmp_path / "o.xyz"]
    assert run_cli("predict", checkpoint_option, *options) == 0


def test_resumed_run_matches_uninterrupted_run(tmp_path):
    options = [*SMIRNOFF_OPTIONS, "--trainer.max_steps"]
    uninterrupted, partial = run_fit(tmp_path, *options, 3), run_fit(tmp_path, *options, 1)
    resumed = run_fit(tmp_path, "--ckpt_path", partial / "last.ckpt", "--trainer.max_steps=3")
    torch.testing.assert_close(
        *(zoo.load(run / "last.ckpt").trained_parameters for run in (uninterrupted, resumed))
    )


@pytest.mark.parametrize("optimizer", ["levenberg-marquardt", "adam"])
def test_fitted_parameters_respect_bounds(tmp_path, optimizer):
    train = [{"section": "ProperTorsions", "ids": ["t-CC"], "bounds": [0, 0.12]}]
    options = [f"--model.train={json.dumps(train)}", "--trainer.max_steps=60"]
    run_directory = run_fit(tmp_path, *SMIRNOFF_OPTIONS, *options, "--model.optimizer", optimizer)
    parameters = zoo.load(run_directory / "last.ckpt").trained_parameters
    assert parameters["ProperTorsions.k"].item() == 0.12 * KCAL


def test_custom_target_is_loaded_from_class_path(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "stiffness_target.py").write_text(CUSTOM_TARGET_SOURCE)
    (tmp_path / "k.json").write_text('{"values": [25.0]}')
    model = {
        "force_field": "small.offxml",
        "train": [{"section": "Bonds", "attribute": "k", "ids": ["b-CC"]}],
        "targets": [{"type": "stiffness_target.Stiffness", "dataset": "k.json"}],
        "learning_rate": 0.1,
        "warmup_steps": 0,
    }
    (tmp_path / "c.yaml").write_text(yaml.dump({"model": model, "trainer": {"max_steps": 150}}))
    run_directory = run_fit(tmp_path / "runs", "--config", "c.yaml")
    parameters = zoo.load(run_directory / "best.ckpt").trained_parameters
    assert parameters["Bonds.k"].item() == pytest.approx(25, abs=0.05)
    assert b"stiffness_target" not in (run_directory / "best.ckpt").read_bytes()
    assert run_cli("fit", "--ckpt_path", run_directory / "last.ckpt") == 1
    assert "--config" in capsys.readouterr().err
    run_fit(
        tmp_path / "runs",
        "--config=c.yaml",
        "--ckpt_path",
        run_directory / "last.ckpt",
        "--trainer.max_steps=152",
    )


def test_target_instances_fine_tune_network(tmp_path, quick_run):
    class WeightDecayTarget(BaseTarget):
        def compute_loss(self, system, parameters):
            return sum(values.square().mean() for values in parameters.values())

    target, initial_checkpoint = DimerTarget("s22x5_sample.json"), quick_run / "best.ckpt"
    options = dict(max_steps=30, warmup_steps=0, compile=False, default_root_dir=tmp_path)
    result = zoo.TrainingConfig(
        initial_checkpoint, [target, WeightDecayTarget(weight=0.01)], **options
    ).fit()
    compute_loss = DimerTarget("s22x5_sample.json").compute_loss
    assert compute_loss(zoo.load(result.checkpoint)) < compute_loss(zoo.load(initial_checkpoint))
    assert zoo.load(result.checkpoint).spec.items() >= SMALL_NETWORK.items()


def test_equal_weighting_normalizes_initial_target_losses(tmp_path):
    targets = f"--model.targets={json.dumps([spec | {'weight': 1} for spec in TARGETS])}"
    run_directory = run_fit(
        tmp_path, SMIRNOFF_OPTIONS[0], targets, "--model.weighting=equal", "--trainer.max_steps=1"
    )
    metrics = np.genfromtxt(run_directory / "metrics.csv", delimiter=",", names=True)
    assert metrics["trainloss"][1] == pytest.approx(2)


@pytest.mark.parametrize("model_options", [SMIRNOFF_OPTIONS[:1], SMALL_NETWORK_OPTIONS])
def test_two_ranks_match_one_process(tmp_path, model_options):
    def build_options(batch_size):
        targets = json.dumps([spec | {"batch_size": batch_size} for spec in TARGETS])
        return [
            *model_options,
            "--model.targets",
            targets,
            "--trainer.max_steps=3",
            "--trainer.precision=64",
        ]

    single_process_run = run_fit(tmp_path / "one", *build_options(4))
    root_options = ["--trainer.default_root_dir", tmp_path / "two", "--trainer.accelerator=cpu"]
    result = run_cli_process("fit", *build_options(2), *root_options, "--trainer.devices=2")
    assert result.returncode == 0, result.stderr
    (two_rank_run,) = (tmp_path / "two").iterdir()

    def read_parameters(path):
        if model_options is SMALL_NETWORK_OPTIONS:
            return read_weights(path)
        return zoo.load(path).trained_parameters

    torch.testing.assert_close(
        read_parameters(two_rank_run / "last.ckpt"),
        read_parameters(single_process_run / "last.ckpt"),
    )


def test_second_fit_trains_only_parameters_used_by_its_targets(tmp_path):
    options = dict(max_steps=2, default_root_dir=tmp_path)
    scans = zoo.targets.EnergyTarget("alcohol_scans.json", weight=np.float32(2))
    first = zoo.TrainingConfig("small.offxml", [scans], **options).fit()
    dimers = {"type": "dimer", "dataset": "s22x5_sample.json"}
    second = zoo.TrainingConfig(first.checkpoint, [dimers], **options).fit()
    assert set(zoo.load(second.checkpoint).trained_parameters) == {"vdW.epsilon", "vdW.sigma"}
