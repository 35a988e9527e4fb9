"""The Python functions below the training commands."""

import ase.io
import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from torch_geometric.data import Data, InMemoryDataset

import zoo
from tests.helpers import (
    SMALL_NETWORK,
    load_ethanol_frames,
    read_weights,
    run_cli,
    run_fit,
    write_xyz,
)
from zoo.errors import ConfigError, FileError
from zoo.tasks.force_field import ForceField
from zoo.tasks.force_field_data import ForceFieldData
from zoo.training import evaluate_model, fit_model, write_predictions

MODEL = {"potential": SMALL_NETWORK, "compile": False}


def create_pyg_dataset(frames):
    dataset = InMemoryDataset()
    items = [
        Data(
            z=torch.tensor(atoms.numbers),
            pos=torch.tensor(atoms.positions),
            energy=torch.tensor([atoms.get_potential_energy()], dtype=torch.float64),
            force=torch.tensor(atoms.get_forces()),
        )
        for atoms in frames
    ]
    dataset._data, dataset.slices = dataset.collate(items)
    return dataset


@pytest.mark.usefixtures("skip_reports")
def test_python_and_pyg_fits_match_command_line_fit(tmp_path, ethanol_file, quick_run):
    steps, expected = [], read_weights(quick_run / "best.ckpt")
    callback = LambdaCallback(on_train_batch_end=lambda trainer, *_: steps.append(1))
    trainer = {"max_epochs": 2, "default_root_dir": tmp_path, "callbacks": [callback]}
    for source in (ethanol_file, create_pyg_dataset(ase.io.read(ethanol_file, ":"))):
        run = fit_model(model=MODEL, data={"path": source}, trainer=trainer)
        torch.testing.assert_close(read_weights(run.checkpoint), expected, rtol=0, atol=0)
    assert len(steps) == 12
    scores = evaluate_model(ckpt_path=run.checkpoint, model=MODEL, data={"path": source})
    assert scores == run.scores["test"]


@pytest.mark.filterwarnings("ignore")
def test_stock_trainer_accepts_pyg_datasets():
    frames, model = load_ethanol_frames(24), ForceField(**MODEL)
    data = ForceFieldData(create_pyg_dataset(frames[:20]), list(create_pyg_dataset(frames[20:])))
    trainer = Trainer(max_steps=2, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(model, data)
    (metrics,) = trainer.test(model, data, verbose=False)
    errors = model.potential.predict(frames[20:]).forces.detach().numpy()
    errors -= np.vstack([atoms.get_forces() for atoms in frames[20:]])
    assert metrics["test/forces_mae [meV/Å]"] == pytest.approx(1e3 * np.abs(errors).mean())


def test_write_predictions_matches_calculator(tmp_path, ethanol_file, quick_run):
    options = dict(ckpt_path=quick_run / "best.ckpt", model=MODEL, data={"path": ethanol_file})
    atoms = ase.io.read(write_predictions(tmp_path / "out.xyz", **options))
    expected = zoo.Calculator(quick_run / "best.ckpt", compile=False).get_forces(atoms)
    np.testing.assert_allclose(atoms.get_forces(), expected, atol=1e-5)


def test_config_and_report_contain_resolved_values(quick_run):
    text = (quick_run / "config.yaml").read_text()
    config = yaml.safe_load(text)
    assert "null" not in text
    assert (config["model"]["optimizer"], config["model"]["learning_rate"]) == ("soap", 0.005)
    assert config["model"]["potential"]["cutoff"] == 5
    assert [config["data"][f"{name}_size"] for name in ("train", "val", "batch")] == [51, 3, 16]
    assert "data.train_size" in (quick_run / "report.html").read_text()


@pytest.mark.usefixtures("skip_reports")
def test_config_keeps_meaningful_null_and_class_paths(tmp_path, quick_run):
    callback = ["--trainer.callbacks+=EarlyStopping", "--trainer.callbacks.monitor=val/loss"]
    options = ["--model.clip_ratio=null", "--trainer.logger=CSVLogger", *callback]
    options += ["--trainer.logger.save_dir", tmp_path / "logs"]
    run = run_fit(tmp_path / "runs", "--config", quick_run / "config.yaml", *options)
    repeated = run_fit(tmp_path / "runs", "--config", run / "config.yaml")
    config = yaml.safe_load((repeated / "config.yaml").read_text())
    assert config["model"]["clip_ratio"] is None
    assert config["trainer"]["callbacks"][0]["init_args"]["monitor"] == "val/loss"
    assert len(list((tmp_path / "logs").glob("*/*/metrics.csv"))) == 2


def test_errors_carry_field_path_and_frame(tmp_path):
    with pytest.raises(ConfigError) as config_error:
        fit_model(data={"batch_size": 0})
    assert config_error.value.field == "data.batch_size"
    frames = load_ethanol_frames(5)
    frames[2].positions[0, 0] = np.nan
    ase.io.write(path := tmp_path / "a.xyz", frames)
    with pytest.raises(FileError) as file_error:
        fit_model(data={"path": path})
    assert (str(file_error.value.path), file_error.value.frame) == (str(path), 3)


def test_help_starts_with_common_options(capsys):
    with pytest.raises(SystemExit):
        run_cli("fit", "--help")
    first_screen = "\n".join(capsys.readouterr().out.splitlines()[:24])
    assert "--data.path" in first_screen
    assert "--trainer.max_time" in first_screen


@pytest.mark.usefixtures("skip_reports")
def test_reused_config_derives_defaults_again_and_keeps_edits(tmp_path, quick_run):
    config = yaml.safe_load((quick_run / "config.yaml").read_text())
    config["data"]["batch_size"] = 4
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(config))
    paths = [write_xyz(tmp_path / f"{i}.xyz", load_ethanol_frames(50, 50 * i)) for i in range(2)]
    options = ["--data.path", f"[{paths[0]}, {paths[1]}]", "--trainer.max_time={minutes: 1}"]
    run = run_fit(tmp_path, "--config", tmp_path / "a.yaml", *options, "--trainer.max_steps=1")
    data = yaml.safe_load((run / "config.yaml").read_text())["data"]
    assert (data["train_size"], data["batch_size"]) == (85, 4)


@pytest.mark.usefixtures("skip_reports")
@pytest.mark.parametrize(
    ("options", "override"),
    [
        (["--model.classifier.type=centre"], "--model.classifier.type=lstm"),
        (["--model.compile=false", "--data.train_size=20"], "--model.force_field=[small.offxml]"),
    ],
)
def test_reused_config_accepts_another_model(tmp_path, options, override):
    run = run_fit(tmp_path, *options, "--trainer.max_steps=1")
    run_fit(tmp_path, "--config", run / "config.yaml", override)


@pytest.mark.usefixtures("skip_reports")
def test_numpy_values_and_callback_objects_produce_reusable_config(tmp_path, ethanol_file):
    spec, data = (
        SMALL_NETWORK | {"cutoff": np.float64(4)},
        {"path": ethanol_file, "batch_size": np.int64(2)},
    )
    options = dict(
        compile=False, max_steps=1, default_root_dir=tmp_path, callbacks=LambdaCallback()
    )
    run = zoo.TrainingConfig(spec, data=data, **options).fit()
    assert (
        zoo.load(run_fit(tmp_path, "--config", run.folder / "config.yaml") / "best.ckpt").cutoff
        == 4
    )


@pytest.mark.filterwarnings("ignore")
def test_model_alternates_between_datamodules(ethanol_file):
    model = ForceField(force_field="small.offxml")
    first, second = (ForceFieldData(ethanol_file, seed=seed, train_size=5) for seed in range(2))
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    results = [trainer.validate(model, data, verbose=False) for data in (first, second, first)]
    assert results[0] == results[2] != results[1]


def test_printed_config_has_zoo_defaults(capsys):
    with pytest.raises(SystemExit):
        run_cli("fit", "--print_config")
    trainer = yaml.safe_load(capsys.readouterr().out)["trainer"]
    assert (trainer["devices"], trainer["default_root_dir"]) == (1, "runs")
