"""Check a checkpoint in plain ASE dynamics, starting from the first frame of a data file."""

import argparse

import numpy as np
from ase import Atoms, units
from ase.md.bussi import Bussi
from ase.md.velocitydistribution import Stationary, ZeroRotation, thermalize_momenta
from ase.md.verlet import VelocityVerlet
from ase.neighborlist import natural_cutoffs, neighbor_list
from ase.optimize import BFGS

import zoo
from zoo.data.reading import read_frames

TIME_STEP = 0.5 * units.fs
BROKEN_BOND_RATIO = 1.5  # The bond length divided by the summed covalent radii.


def check_energy_conservation(atoms: Atoms) -> None:
    """Relax `atoms`, and print the energy drift of 1 ps of NVE from 300 K (E3x's tutorial)."""
    relaxation = BFGS(atoms, logfile=None)
    converged = relaxation.run(fmax=0.05, steps=500)
    print(f"Relaxation converged: {converged}, in {relaxation.nsteps} steps")
    thermalize_momenta(atoms, 300, rng=np.random.default_rng(0))
    Stationary(atoms)
    ZeroRotation(atoms)
    for divisor in (1, 2):
        trajectory_atoms = atoms.copy()
        trajectory_atoms.calc = atoms.calc
        steps = VelocityVerlet(trajectory_atoms, TIME_STEP / divisor).irun(2000 * divisor)
        total_energies = 1e3 * np.array([trajectory_atoms.get_total_energy() for _ in steps])
        drift = total_energies[-200 * divisor :].mean() - total_energies[: 200 * divisor].mean()
        print(
            f"{0.5 / divisor} fs: drift {drift:.4f} meV, fluctuation {total_energies.std():.4f} meV"
        )


def check_bond_stability(atoms: Atoms, kelvin: float, picoseconds: float) -> None:
    radii = np.array(natural_cutoffs(atoms))
    first, second, shifts = neighbor_list("ijS", atoms, list(1.2 * radii))
    rng = np.random.default_rng(0)
    thermalize_momenta(atoms, kelvin, rng=rng)
    Stationary(atoms)
    max_ratio, temperatures = 0.0, []
    dynamics = Bussi(atoms, TIME_STEP, kelvin, taut=100 * units.fs, rng=rng)
    for _ in dynamics.irun(round(picoseconds * 1000 * units.fs / TIME_STEP)):
        vectors = atoms.positions[second] - atoms.positions[first] + shifts @ atoms.cell.array
        ratios = np.linalg.norm(vectors, axis=1) / (radii[first] + radii[second])
        max_ratio = max(max_ratio, ratios.max())
        temperatures.append(atoms.get_temperature())
    print(
        f"{len(first) // 2} bonds over {picoseconds} ps at {np.mean(temperatures):.0f} K: the "
        f"maximum length was {max_ratio:.2f} times the summed covalent radii. "
        f"Intact: {max_ratio < BROKEN_BOND_RATIO}"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.validation.dynamics", description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("data")
    parser.add_argument("--nvt", nargs=2, type=float, metavar=("KELVIN", "PICOSECONDS"))
    options = parser.parse_args()
    atoms = read_frames(options.data).get_atoms(0)
    atoms.calc = zoo.Calculator(options.checkpoint)
    if options.nvt:
        check_bond_stability(atoms, *options.nvt)
    else:
        check_energy_conservation(atoms)


if __name__ == "__main__":
    main()
