"""Test data and utility functions shared by the test modules."""

import os
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

from zoo.checkpoint.io import read_checkpoint
from zoo.cli.main import main
from zoo.data.paths import BUNDLED_DIRECTORY
from zoo.potentials.neural import NeuralPotential

DATA_DIRECTORIES = [Path(root) for root in os.environ.get("ZOO_DATA", "").split(os.pathsep) if root]
SMALL_NETWORK = {"type": "heron", "channels": 8, "layers": 2, "max_degree": 1}
SMALL_NETWORK_OPTIONS = [
    *(f"--model.potential.{key}={value}" for key, value in SMALL_NETWORK.items()),
    "--model.compile=false",
]


def find_case(name):
    """Return the path of the regression case `ZOO_DATA/../cases/<name>`, or skip the test."""
    for directory in DATA_DIRECTORIES:
        if (path := directory.resolve().parent / "cases" / name).exists():
            return path
    pytest.skip(f"ZOO_DATA/../cases/{name} does not exist", allow_module_level=True)


def attach_labels(atoms, **labels):
    atoms = atoms.copy()
    atoms.calc = SinglePointCalculator(atoms, **labels)
    return atoms


def load_ethanol_frames(count, start=0):
    """Return `count` DFT-labeled frames of the bundled ethanol dataset, from index `start`."""
    data = dict(np.load(BUNDLED_DIRECTORY / "ethanol_pbe.npz"))
    return [
        attach_labels(Atoms(data["z"], data["R"][i]), energy=data["E"][i], forces=data["F"][i])
        for i in range(start, start + count)
    ]


def generate_copper_frames(count):
    """Return `count` strained and rattled fcc Cu cells with EMT energies, forces and stresses."""
    rng, frames = np.random.default_rng(0), []
    for _ in range(count):
        atoms = bulk("Cu", cubic=True)
        atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, 0.02, (3, 3))), scale_atoms=True)
        atoms.rattle(0.08, rng=rng)
        atoms.calc = EMT()
        energy, forces = atoms.get_potential_energy(), atoms.get_forces()
        frames.append(attach_labels(atoms, energy=energy, forces=forces, stress=atoms.get_stress()))
    return frames


def write_xyz(path, frames):
    ase.io.write(path, frames, format="extxyz")
    return path


def create_random_potential(spec, dtype=torch.float64, compile=False, seed=0):
    """Return a potential whose weights are all nonzero, so every term affects the output."""
    torch.manual_seed(seed)
    potential = NeuralPotential(spec, compile)
    potential.elements = [1, 6, 7, 8, 29]
    with torch.no_grad():
        for parameter in potential.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        potential.network.isolated_atom_corrections.normal_()
    return potential.to(dtype)


def run_cli(*arguments):
    """Run the CLI with `arguments` in this process, and return the exit status."""
    return main([str(argument) for argument in arguments])


def build_command(*arguments):
    return [sys.executable, "-m", "zoo", *map(str, arguments)]


def run_cli_process(*arguments, **options):
    return subprocess.run(
        build_command(*arguments), capture_output=True, text=True, timeout=300, **options
    )


def run_fit(root, *arguments):
    """Run `zoo fit` with `arguments`, and return the run directory that it creates in `root`."""
    existing_directories = set(Path(root).glob("*/"))
    assert run_cli("fit", "--trainer.default_root_dir", root, *arguments) == 0
    (run_directory,) = set(Path(root).glob("*/")) - existing_directories
    return run_directory


def read_weights(path):
    state = read_checkpoint(path)["state_dict"]
    state["offsets"] = state.pop("potential._extra_state")["offsets"]
    return state


def parse_table_row(output, name):
    """Return the numeric values of row `name` of the error table in `output`."""
    (line,) = (line for line in output.splitlines() if line.strip().startswith(f"{name}  "))
    return [float(field) for field in line.strip().removeprefix(name).split()[:-1]]
