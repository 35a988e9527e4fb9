"""MACE with L=1, in float32, with its recommended EMA and optimizer settings.

It has 32 channels by default. On a GPU it uses cuEquivariance with fused convolutions.
"""

import re
import subprocess
import sys
import time
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

import ase.io
from ase.calculators.calculator import Calculator

from scripts.benchmarks.programs import CUTOFF, Curve, Job, choose_batch_size


def _build_command(job: Job, epochs: int) -> list[str]:
    channels = job.variant or 32
    options = {
        "name": "model",
        "train_file": job.data_directory / "train.xyz",
        "valid_file": job.data_directory / "val.xyz",
        "energy_key": "energy",
        "forces_key": "forces",
        "E0s": "average",
        "hidden_irreps": f"{channels}x0e+{channels}x1o",
        "r_max": CUTOFF,
        "batch_size": choose_batch_size(job),
        "valid_batch_size": 10,
        "max_num_epochs": epochs,
        "ema_decay": 0.99,
        "scheduler_patience": 5,
        "default_dtype": "float32",
        "error_table": "TotalMAE",
        "device": job.device,
        "plot": False,
    }
    if job.device == "cuda":
        options |= {"enable_cueq": True, "cueq_conv_fusion": True}
    flags = ["--ema", "--amsgrad", "--restart_latest"]
    return [
        sys.executable,
        "-m",
        "mace.cli.run_train",
        *flags,
        *(f"--{key}={value}" for key, value in options.items()),
    ]


def train_model(job: Job) -> Curve:
    # MACE has no time-limit option. It saves a checkpoint whenever the validation loss improves.
    with suppress(subprocess.TimeoutExpired):
        subprocess.run(
            _build_command(job, 10**6),
            cwd=job.output_directory,
            check=True,
            timeout=job.get_remaining_seconds(),
        )
    (log,) = job.output_directory.glob("logs/*[0-9].log")
    lines = re.findall(r"(?m)^(\S+ \S+) INFO: Epoch.*MAE_F= *([\d.]+) meV", log.read_text())
    return [
        (datetime.fromisoformat(timestamp).timestamp() - job.start_time, float(mae))
        for timestamp, mae in lines
    ]


def create_calculator(job: Job) -> Calculator:
    from mace.calculators import MACECalculator

    model = job.output_directory / "model.model"
    if not model.exists():  # With `max_num_epochs=0`, MACE exports its best checkpoint.
        subprocess.run(_build_command(job, 0), cwd=job.output_directory, check=True)
    options = {"default_dtype": "float32", "enable_cueq": job.device == "cuda"}
    return MACECalculator(str(model), device=job.device, **options)


@cache
def _load_for_training(path: Path, device: str) -> Any:
    import torch
    from mace.cli.convert_e3nn_cueq import run as convert_to_cueq

    return convert_to_cueq(torch.load(path, device, weights_only=False), device=device).to(device)


def time_training(job: Job, batch_size: int, seconds: float) -> float:
    """Time MACE's `take_step` on batches preloaded to the device, which favors MACE."""
    import torch
    from mace import data, modules, tools
    from mace.tools.train import take_step
    from torch_ema import ExponentialMovingAverage

    model = _load_for_training(job.output_directory / "model.model", job.device).requires_grad_()
    elements = tools.AtomicNumberTable(model.atomic_numbers.tolist())
    graphs = []
    for atoms in ase.io.read(job.data_directory / "train.xyz", f":{8 * batch_size}"):
        labels = {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces()}
        config = data.config_from_atoms(atoms)
        config.properties |= labels
        config.property_weights |= dict.fromkeys(labels, 1.0)
        graphs.append(data.AtomicData.from_config(config, z_table=elements, cutoff=CUTOFF))
    loader = tools.torch_geometric.dataloader.DataLoader(graphs, batch_size=batch_size)
    loss = modules.WeightedEnergyForcesLoss(energy_weight=1.0, forces_weight=100.0)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, amsgrad=True)
    ema = ExponentialMovingAverage(model.parameters(), 0.99)
    outputs = {"forces": True, "virials": False, "stress": False}
    times: list[float] = []
    for batch in cycle([batch.to(job.device) for batch in loader]):
        take_step(model, loss, batch, optimizer, ema, outputs, 10.0, job.device)
        times.append(time.perf_counter())  # `take_step` synchronizes by reading the loss.
        if len(times) > 10 and times[-1] - times[8] > seconds:
            break
    return batch_size * (len(times) - 9) / (times[-1] - times[8])
