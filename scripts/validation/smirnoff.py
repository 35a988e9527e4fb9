"""Benchmark of Sage's energies and forces for all torsion conformers, against an OpenMM loop."""

from functools import partial
from itertools import groupby

import numpy as np
import openmm
import torch
from ase import Atoms

import zoo
from scripts.validation.timing import measure_seconds
from zoo.data.reading import read_frames
from zoo.liquids.openmm_system import KJ, NM, create_openmm_system

PLATFORMS = [("Reference", {}), ("CPU", {"Threads": "2"})]
ROUND_COUNT = 5


def evaluate_with_openmm(
    contexts: list[tuple[openmm.Context, list[Atoms]]],
) -> tuple[np.ndarray, np.ndarray]:
    """Return energies [frames] in eV and forces [atoms, 3] in eV/Å."""
    energies, forces = [], []
    for context, conformers in contexts:
        for atoms in conformers:
            context.setPositions(atoms.positions / NM)
            state = context.getState(getEnergy=True, getForces=True)
            energies.append(state.getPotentialEnergy()._value)  # Unit conversion is slow.
            forces.append(state.getForces(asNumpy=True)._value)
    return np.array(energies) * KJ, np.concatenate(forces) * KJ / NM


@torch.no_grad()
def main() -> None:
    potential, frames = zoo.load("openff-2.0.0.offxml"), read_frames("torsions_ccsdt.json")
    structures = [frames.get_atoms(index) for index in range(len(frames))]
    scans = [list(group) for _, group in groupby(structures, lambda atoms: atoms.info["smiles"])]
    batch = potential.create_batch(structures)
    benchmarks = {"zoo, one batch": partial(potential, batch)}
    benchmarks["zoo, from ASE structures"] = partial(potential.predict, structures)
    for name, properties in PLATFORMS:
        platform, contexts = openmm.Platform.getPlatformByName(name), []
        for scan in scans:
            system = create_openmm_system(potential, potential.prepare_structure(scan[0]))
            context = openmm.Context(system, openmm.VerletIntegrator(1), platform, properties)
            contexts.append((context, scan))
        np.testing.assert_allclose(
            evaluate_with_openmm(contexts)[0], potential(batch).energy, atol=1e-4
        )
        benchmarks[f"OpenMM {name} {properties}"] = partial(evaluate_with_openmm, contexts)
    timings = [
        [measure_seconds(benchmark, 3) for benchmark in benchmarks.values()]
        for _ in range(ROUND_COUNT)
    ]
    for name, median in zip(benchmarks, np.median(timings, axis=0), strict=True):
        print(f"{name}: {1e3 * median:.1f} ms for {len(structures)} conformers")


if __name__ == "__main__":
    main()
