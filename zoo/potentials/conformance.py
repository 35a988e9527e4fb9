"""Conformance checks of the physical invariants that targets and engines require."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from ase import Atoms
from scipy.spatial.transform import Rotation

from zoo.errors import ZooError
from zoo.potentials.potential import Potential

DENSE_COPY_SCALE = 0.85
FINITE_DIFFERENCE_STEP = 1e-5  # Å for displacements, and dimensionless for strains


class ConformanceError(ZooError):
    """A potential violates the property that the message names."""


def _transform_structure(atoms: Atoms, matrix: np.ndarray, shifts: Any = 0.0) -> Atoms:
    result = atoms.copy()
    result.positions, result.cell = atoms.positions @ matrix + shifts, atoms.cell.array @ matrix
    return result


@torch.no_grad()
def check_potential(
    potential: Potential, structures: Atoms | Sequence[Atoms], tolerance: float = 1e-4
) -> None:
    """Check a float64 copy of `potential` on each of `structures`.

    It checks invariance under rotation, translation and, without a topology, permutation; forces
    and stress against finite differences; and a batch against its single structures. Without a
    topology, it also checks that a dimer's energy is continuous at the cutoff.

    Args:
        tolerance: Absolute, in eV and Å, and relative to the expected value.

    Raises:
        ConformanceError: For the first property that does not hold.
    """
    potential, random, identity = deepcopy(potential).double(), np.random.default_rng(0), np.eye(3)

    structures = [structures] if isinstance(structures, Atoms) else list(structures)
    if not potential.capabilities.topology:  # A denser copy adds padding edges to the others.
        structures.append(_transform_structure(structures[0], DENSE_COPY_SCALE * identity))

    def predict_arrays(atoms: Atoms | Sequence[Atoms]) -> list[np.ndarray]:
        prediction: Any = potential.predict(atoms, stress=True)
        return [tensor.numpy(force=True) for tensor in prediction]

    def require_close(name: str, actual: np.ndarray, expected: Any) -> None:
        if not np.allclose(actual, expected, tolerance, tolerance):
            difference = np.abs(actual - expected).max()
            raise ConformanceError(
                f"{name} fails with an error of {difference:.3g} (tolerance {tolerance:g})."
            )

    def differentiate_energy(atoms: Atoms, strain: Any, shifts: Any) -> np.ndarray:
        upper, lower = (
            predict_arrays(_transform_structure(atoms, identity + step * strain, step * shifts))[0]
            for step in (FINITE_DIFFERENCE_STEP, -FINITE_DIFFERENCE_STEP)
        )
        return (upper - lower) / (2 * FINITE_DIFFERENCE_STEP)

    results = [predict_arrays(atoms) for atoms in structures]
    for atoms, (energy, forces, stress) in zip(structures, results, strict=True):
        name = atoms.get_chemical_formula()
        energy_only = potential.compute_energies(potential.create_device_batch([atoms]))
        require_close(f"{name}: compute_energies", energy_only.numpy(force=True) - energy, 0)

        rotation = Rotation.random(rng=random).as_matrix()
        moved = predict_arrays(_transform_structure(atoms, rotation, random.normal(size=3)))
        require_close(f"{name}: invariance of the energy", moved[0] - energy, 0)
        require_close(f"{name}: equivariance of the forces", moved[1], forces @ rotation)
        if not potential.capabilities.topology:
            order = random.permutation(len(atoms))
            require_close(f"{name}: permutation", predict_arrays(atoms[order])[1], forces[order])

        direction = random.normal(size=forces.shape)
        expected = differentiate_energy(atoms, 0, direction)
        require_close(f"{name}: forces as the gradient", -(forces * direction).sum(), expected)
        if atoms.pbc.all():
            strain = random.normal(size=(3, 3))
            expected = differentiate_energy(atoms, strain, 0) / atoms.get_volume()
            require_close(f"{name}: stress as the gradient", (stress * strain).sum(), expected)

    for actual, parts in zip(predict_arrays(structures), zip(*results, strict=True), strict=True):
        require_close("Independence of the batch", actual - np.concatenate(parts), 0)
    if not potential.capabilities.topology:
        numbers, distances = (
            structures[0].numbers[[0, -1]],
            potential.cutoff + np.array([-1e-7, 1e-7]),
        )
        inside, outside = predict_arrays(
            [Atoms(numbers, [[0, 0, 0], [x, 0, 0]]) for x in distances]
        )[0]
        require_close("Continuity at the cutoff", inside - outside, 0)
