"""Measure how the cost of the default network depends on the size and shape of its input.

Run it on an otherwise idle machine. The data files are searched for under ZOO_DATA.
"""

import argparse
import resource
import time
from collections.abc import Callable, Iterable
from statistics import median

import numpy as np
from ase import Atoms, units
from ase.md.velocitydistribution import thermalize_momenta
from ase.md.verlet import VelocityVerlet

import zoo
from zoo.data.read_options import ReadOptions
from zoo.data.reading import read_frames
from zoo.data.systems import SystemBatch
from zoo.potentials.neural import NeuralPotential
from zoo.targets.splits import compute_default_batch_size
from zoo.utils.files import get_cache_directory

BATCH_COUNT = 100


def time_calls(function: Callable, arguments: Iterable) -> list[float]:
    times = []
    for argument in arguments:
        start = time.perf_counter()
        function(argument)
        times.append(time.perf_counter() - start)
    return times


def create_rattled_copies(atoms: Atoms, count: int) -> list[Atoms]:
    copies = [atoms.copy() for _ in range(count)]
    for seed, copy in enumerate(copies):
        copy.rattle(1e-4, seed)
    return copies


def count_edges(potential: NeuralPotential, structures: Iterable[Atoms]) -> int:
    return sum(2 * len(potential.prepare_structure(atoms).pairs.indices) for atoms in structures)


def measure_size_scaling(calculator: zoo.Calculator, water: Atoms) -> None:
    for repeats, call_count in ((1, 100), (2, 15), (4, 5)):
        box = water * repeats
        unit_seconds = median(
            time_calls(calculator.get_forces, create_rattled_copies(box, call_count))
        ) / len(box)
        peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{len(box):,} atoms: {1e6 * unit_seconds:.0f} µs per atom, "
            f"peak memory {peak_gigabytes:.2f} GB"
        )


def measure_varying_neighbors(calculator: zoo.Calculator, water: Atoms) -> None:
    md_atoms, potential = water.copy(), calculator.potential
    md_atoms.calc = calculator
    thermalize_momenta(md_atoms, 300, rng=np.random.default_rng(0))
    trajectory = [md_atoms.copy() for _ in VelocityVerlet(md_atoms, units.fs).irun(200)]
    for name, frames in (
        ("one frame", create_rattled_copies(water, len(trajectory))),
        ("dynamics", trajectory),
    ):
        counts = {count_edges(potential, [atoms]) for atoms in frames}
        unit_seconds = sum(time_calls(calculator.get_forces, frames)) / count_edges(
            potential, frames
        )
        print(f"Water, {name}: {len(counts)} edge counts, {1e6 * unit_seconds:.2f} µs per edge")


def measure_mixed_batches() -> None:
    """Time the forward and backward passes on random batches of the default batch size."""
    potential, rng = NeuralPotential({}, "wait"), np.random.default_rng(0)
    potential.elements = list(range(1, 18))

    def run_forward_backward(batch: SystemBatch) -> None:
        potential(batch).forces.sum().backward()

    for name, unit in (
        ("rmd17_ethanol_train_01.npz", None),
        ("rmd17_aspirin_train_01.npz", None),
        ("qm7x_250_small.npz", "eV"),
        ("solvent_xtb_train_200.xyz", None),
    ):
        frames = read_frames(name, ReadOptions(energy_unit=unit))
        molecule_indices = np.flatnonzero(frames.columns.sizes > 1)
        batch_size = compute_default_batch_size(
            frames.columns.sizes[molecule_indices].mean(), "cpu"
        )
        groups = [
            [frames.get_atoms(i) for i in rng.choice(molecule_indices, batch_size)]
            for _ in range(BATCH_COUNT)
        ]
        batches = [
            potential.collate_structures([potential.prepare_structure(atoms) for atoms in group])
            for group in groups
        ]
        run_forward_backward(batches[0])
        edge_count = sum(count_edges(potential, group) for group in groups)
        unit_seconds = sum(time_calls(run_forward_backward, batches)) / edge_count
        shapes = {batch.graph.reverse.shape for batch in batches}
        print(f"{name}: {len(shapes)} shapes, {1e6 * unit_seconds:.2f} µs per edge")


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.validation.shapes", description=__doc__)
    parser.add_argument("checkpoint", help="The default network, trained on water.")
    calculator = zoo.Calculator(parser.parse_args().checkpoint, compile="wait")
    water = read_frames("water_rpbe_d3.xyz").get_atoms(0)
    calculator.get_forces(water)
    measure_varying_neighbors(calculator, water)
    measure_size_scaling(calculator, water)
    measure_mixed_batches()
    print(f"{len(list(get_cache_directory('compiled').glob('*/')))} compilations are in the cache.")


if __name__ == "__main__":
    main()
