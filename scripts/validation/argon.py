"""Train a network on perturbed Lennard-Jones argon, and then fit it to the measured density."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.lj import LennardJones
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.langevin import Langevin

import zoo

PERTURBED_PARAMETERS = {
    "sigma": 3.55,
    "epsilon": 0.0115,
}  # Å and eV. The literature values are 3.40 and 0.0103.
NETWORK = {"channels": 8, "layers": 1, "max_degree": 1, "cutoff": 8.0}
MEASURED_PROPERTIES = {"density": {"value": 1.395, "uncertainty": 0.005}}
ARGON = {"smiles": "[Ar]", "temperature": 87.3, "pressure": 1.0, "properties": MEASURED_PROPERTIES}
BOX_OPTIONS = {"molecules": 108, "picoseconds": 200}


def generate_frames() -> list[Atoms]:
    """Return frames of a fluid at several densities, labeled with the perturbed potential."""
    rng, frames = np.random.default_rng(0), []
    for lattice_constant in (5.5, 5.7, 5.9, 6.1, 6.4):
        atoms = bulk("Ar", a=lattice_constant, cubic=True) * 2
        atoms.calc = LennardJones(**PERTURBED_PARAMETERS, rc=NETWORK["cutoff"], ro=7.0, smooth=True)
        dynamics = Langevin(
            atoms, 15 * units.fs, temperature_K=200, friction=0.02, fixcm=False, rng=rng
        )
        for _ in range(40):
            dynamics.run(10)
            frames.append(atoms.copy())
            labels = {name: atoms.calc.results[name] for name in ("energy", "forces", "stress")}
            frames[-1].calc = SinglePointCalculator(frames[-1], **labels)
    return frames


def train_perturbed_network(directory: Path, **trainer_limits: object) -> Path:
    ase.io.write(path := directory / "perturbed.xyz", generate_frames())
    return (
        zoo.TrainingConfig(NETWORK, data={"path": path}, **trainer_limits)
        .fit()
        .checkpoint.absolute()
    )


def write_measurement(path: Path, entry: dict) -> str:
    path.write_text(json.dumps({"entries": [entry]}))
    return str(path)


def main() -> None:
    with TemporaryDirectory() as temporary_directory:
        checkpoint = train_perturbed_network(Path(temporary_directory), max_time="60s")
        dataset = write_measurement(Path(temporary_directory) / "measured.json", ARGON)
        zoo.TrainingConfig(
            checkpoint, [{"type": "thermo", "dataset": dataset, **BOX_OPTIONS}]
        ).fit()


if __name__ == "__main__":
    main()
