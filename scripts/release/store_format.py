"""Store a small checkpoint of each kind, with its outputs, for the tests of a format version.

`models` are finished runs. `resumable` are checkpoints from the middle of a run, with the outputs
that the uninterrupted run had at its end.
"""

import argparse
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from ase.build import molecule
from lightning.pytorch import Callback, Trainer

import zoo
from zoo.cli.main import main as run_command

NETWORK = "--model.compile=false --model.potential.max_degree=1 --model.potential."
SMIRNOFF = "--model.force_field=small.offxml"
SCREENER = "--config=ts_screener --model.classifier.members=2 --model.classifier.hidden=4"
THERMO_TARGET = {
    "type": "thermo",
    "dataset": "alcohol_liquids.json",
    "properties": ["density"],
    "picoseconds": 1,
}
MODELS = {
    "heron": f"{NETWORK}channels=4",
    "mpnn": f"{NETWORK}features=4 --model.potential.type=mpnn --model.optimizer=adam",
    "smirnoff": f"{SMIRNOFF} --data.train_size=50",
    "centre": SCREENER,
    "lstm": "--config=ts_lstm",
}
# The options, the step of the stored checkpoint, and the last step.
RESUMABLE_RUNS = {
    "network": (f"{NETWORK}channels=4 --trainer.precision=64 --data.train_size=200", 15, 30),
    "least_squares": (f"{SMIRNOFF} --data.train_size=50", 1, 3),
    "thermo": (f"{SMIRNOFF} --model.targets=[{json.dumps(THERMO_TARGET, separators=',:')}]", 1, 2),
    "screener": (f"{SCREENER} --model.classifier.dropout=0", 15, 30),
}


class CopyCheckpoint(Callback):
    """Copies `last.ckpt` as it is after `step` steps."""

    def __init__(self, step: int, destination: str) -> None:
        self.step, self.destination = step, destination

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == self.step:
            shutil.copy(next(Path(trainer.default_root_dir).glob("*/last.ckpt")), self.destination)


def compute_outputs(name: str, path: Path) -> dict[str, np.ndarray]:
    """Return a model's outputs on fixed inputs, under keys that start with `name`."""
    if hasattr(model := zoo.load(path, compile=False), "screen"):
        return {name: model.screen("ts_xtb").probability[:20].to_numpy()}
    (calculator := zoo.Calculator(model)).get_forces(molecule("CH3CH2OH"))
    return {f"{name}_{key}": value for key, value in calculator.results.items()}


def train_model(options: list[str], root: str, checkpoint_name: str) -> Path:
    if run_command(["fit", *options, f"--trainer.default_root_dir={root}"]):
        raise SystemExit(f"`zoo fit` failed with the options {options}.")
    return next(Path(root).glob(f"*/{checkpoint_name}"))


def store_models(directory: Path) -> None:
    outputs = {}
    for name, options in MODELS.items():
        with TemporaryDirectory() as root:
            best = train_model([*options.split(), "--trainer.max_steps=20"], root, "best.ckpt")
            outputs |= compute_outputs(name, shutil.copy(best, directory / f"{name}.ckpt"))
    np.savez(directory / "answers.npz", **outputs)


def store_resumable_runs(directory: Path) -> None:
    outputs = {}
    for name, (options, stored_step, last_step) in RESUMABLE_RUNS.items():
        arguments = [
            *options.split(),
            f"--trainer.max_steps={last_step}",
            f"--trainer.val_check_interval={stored_step}",
            "--trainer.callbacks+=__main__.CopyCheckpoint",
            f"--trainer.callbacks.step={stored_step}",
            f"--trainer.callbacks.destination={directory / name}.ckpt",
        ]
        with TemporaryDirectory() as root:
            outputs |= compute_outputs(name, train_model(arguments, root, "last.ckpt"))
    np.savez(directory / "answers.npz", **outputs)


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.release.store_format", description=__doc__)
    parser.add_argument("directory", type=Path, help="Such as tests/stored/3. It must not exist.")
    directory = parser.parse_args().directory
    (directory / "resumable").mkdir(parents=True)
    store_models(directory)
    store_resumable_runs(directory / "resumable")


if __name__ == "__main__":
    main()
