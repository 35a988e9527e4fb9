"""NequIP with 3 layers, l=2 and 32 features, in float32. Its calculator is compiled."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import ase.io
from ase.calculators.calculator import Calculator

from scripts.benchmarks.programs import CUTOFF, Curve, Job, choose_batch_size

BIN_DIRECTORY = Path(sys.executable).parent
OVERHEAD_SECONDS = 8


def _make_node(target: str, **arguments: Any) -> dict[str, Any]:
    """Return a Hydra config node that instantiates `target` with `arguments`."""
    return {"_target_": target, **arguments}


def _build_config(job: Job) -> dict[str, Any]:
    frames = ase.io.iread(job.data_directory / "train.xyz")
    elements = sorted({symbol for atoms in frames for symbol in atoms.symbols})
    loader = _make_node("torch.utils.data.DataLoader", batch_size=choose_batch_size(job))
    monitor = "val0_epoch/forces_mae"
    data = _make_node(
        "nequip.data.datamodule.ASEDataModule",
        seed=0,
        train_file_path=str(job.data_directory / "train.xyz"),
        val_file_path=str(job.data_directory / "val.xyz"),
        transforms=[
            _make_node(
                "nequip.data.transforms.ChemicalSpeciesToAtomTypeMapper", model_type_names=elements
            ),
            _make_node("nequip.data.transforms.NeighborListTransform", r_max=CUTOFF),
        ],
        train_dataloader=loader | {"shuffle": True},
        val_dataloader=loader,
        stats_manager=_make_node("nequip.data.CommonDataStatisticsManager", type_names=elements),
    )
    model = _make_node(
        "nequip.model.NequIPGNNModel",
        seed=0,
        model_dtype="float32",
        type_names=elements,
        r_max=CUTOFF,
        num_layers=3,
        l_max=2,
        num_features=32,
        parity=False,
        radial_mlp_depth=2,
        radial_mlp_width=64,
        avg_num_neighbors="${training_data_stats:num_neighbors_mean}",
        per_type_energy_shifts="${training_data_stats:per_atom_energy_mean}",
        per_type_energy_scales="${training_data_stats:forces_rms}",
    )
    plateau = _make_node("torch.optim.lr_scheduler.ReduceLROnPlateau", factor=0.6, patience=5)
    module = _make_node(
        "nequip.train.EMALightningModule",
        ema_decay=0.99,
        model=model,
        loss=_make_node("nequip.train.EnergyForceLoss", per_atom_energy=True),
        val_metrics=_make_node("nequip.train.EnergyForceMetrics", coeffs={"forces_mae": 1.0}),
        optimizer=_make_node("torch.optim.Adam", lr=0.01),
        lr_scheduler={"scheduler": plateau, "monitor": monitor, "interval": "epoch"},
    )
    checkpoint_options = dict(monitor=monitor, dirpath=str(job.output_directory), filename="best")
    trainer = _make_node(
        "lightning.Trainer",
        accelerator=job.device,
        devices=1,
        max_epochs=-1,
        max_time=_make_node(
            "datetime.timedelta", seconds=job.get_remaining_seconds() - OVERHEAD_SECONDS
        ),
        enable_progress_bar=False,
        logger=False,
        callbacks=[
            _make_node("lightning.pytorch.callbacks.ModelCheckpoint", **checkpoint_options),
            _make_node(
                f"{__name__}.create_curve_writer",
                path=str(job.output_directory / "curve.txt"),
                monitor=monitor,
            ),
        ],
    )
    return {"run": ["train"], "data": data, "trainer": trainer, "training_module": module}


def create_curve_writer(path: str, monitor: str) -> Any:
    from lightning.pytorch.callbacks import LambdaCallback

    def append_curve_point(trainer: Any, _: Any) -> None:
        if not trainer.sanity_checking:
            with Path(path).open("a") as file:
                print(time.time(), float(trainer.callback_metrics[monitor]), file=file)

    return LambdaCallback(on_validation_end=append_curve_point)


def train_model(job: Job) -> Curve:
    (job.output_directory / "config.yaml").write_text(json.dumps(_build_config(job)))
    command = [BIN_DIRECTORY / "nequip-train", "-cp", job.output_directory, "-cn", "config.yaml"]
    subprocess.run(command, cwd=job.output_directory, check=True)
    rows = (line.split() for line in (job.output_directory / "curve.txt").read_text().splitlines())
    return [(float(timestamp) - job.start_time, 1e3 * float(mae)) for timestamp, mae in rows]


def create_calculator(job: Job) -> Calculator:
    from nequip.integrations.ase import NequIPCalculator

    compiled = job.output_directory / "model.nequip.pt2"
    if not compiled.exists():
        options = ["--mode=aotinductor", "--target=ase", f"--device={job.device}"]
        command = [
            BIN_DIRECTORY / "nequip-compile",
            job.output_directory / "best.ckpt",
            compiled,
            *options,
        ]
        subprocess.run(command, cwd=job.output_directory, check=True)
    return NequIPCalculator.from_compiled_model(compiled, job.device, True)
