"""Generate the bundled ethanol data: frames from GFN2-xTB dynamics, labels from PBE/def2-SVP.

Requires the `labelling` extra, and about 80 core-minutes.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.build import molecule
from ase.md.langevin import Langevin
from pyscf import dft, gto
from tblite.ase import TBLite

DEFAULT_OUTPUT = Path(__file__).parents[2] / "zoo" / "data" / "bundled" / "ethanol_pbe.npz"
ETHANOL = molecule("CH3CH2OH")
TEMPERATURE_K = 500
TIME_STEP_FS = 1.5
STEPS_BETWEEN_FRAMES = 200
EQUILIBRATION_STEPS = 2000
TRAJECTORY_COUNT = 12
FRAMES_PER_TRAJECTORY = 100


def sample_trajectory(seed: int) -> list[np.ndarray]:
    """Return positions [atoms, 3] in Å, 300 fs apart, from one Langevin run."""
    atoms = ETHANOL.copy()
    # Heavier hydrogens allow a long time step, and do not change the distribution of positions.
    atoms.set_masses(np.maximum(atoms.get_masses(), 4.0))
    atoms.calc = TBLite(method="GFN2-xTB", verbosity=0)
    dynamics = Langevin(
        atoms,
        timestep=TIME_STEP_FS * units.fs,
        temperature_K=TEMPERATURE_K,
        friction=0.005 / units.fs,
        fixcm=False,
        rng=np.random.default_rng(seed),
    )
    dynamics.run(EQUILIBRATION_STEPS)
    frames = []
    for _ in range(FRAMES_PER_TRAJECTORY):
        dynamics.run(STEPS_BETWEEN_FRAMES)
        frames.append(atoms.positions - atoms.positions.mean(axis=0))
    return frames


def compute_pbe_labels(atoms: Atoms) -> tuple[float, np.ndarray]:
    """Return the PBE/def2-SVP energy in eV and forces [atoms, 3] in eV/Å."""
    geometry = list(zip(atoms.get_chemical_symbols(), atoms.positions, strict=True))
    solver = dft.RKS(gto.M(atom=geometry, basis="def2-svp", verbose=0), xc="pbe")
    solver = solver.density_fit("def2-universal-jfit").set(conv_tol=1e-8, chkfile=None)
    energy = solver.kernel()
    if not solver.converged:
        raise RuntimeError(f"The PBE SCF did not converge to conv_tol={solver.conv_tol}.")
    # With `grid_response`, the forces are the exact derivative of the energy.
    gradient = solver.nuc_grad_method().set(grid_response=True).kernel()
    return energy * units.Hartree, -gradient * units.Hartree / units.Bohr


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.datasets.ethanol", description=__doc__)
    parser.add_argument("--output", type=Path, default=DEFAULT_OUTPUT)
    output = parser.parse_args().output

    # For small molecules, one process per core is faster than OpenMP threads.
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        positions = np.concatenate(list(pool.map(sample_trajectory, range(TRAJECTORY_COUNT))))
        labels = []
        for result in pool.map(
            compute_pbe_labels, (Atoms(ETHANOL.numbers, frame) for frame in positions)
        ):
            labels.append(result)
            print(f"Labeled {len(labels)} of {len(positions)} frames", end="\r", flush=True)

    energies, forces = zip(*labels, strict=True)
    np.savez_compressed(
        output,
        z=ETHANOL.numbers,
        R=positions,
        E=np.array(energies),
        F=np.array(forces),
        e_unit="eV",
        r_unit="Ang",
        theory="PBE/def2-SVP",
    )
    print(f"\nWrote {output}")


if __name__ == "__main__":
    main()
