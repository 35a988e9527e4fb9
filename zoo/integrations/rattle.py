"""Vectorized RATTLE constraints. ASE's Python loop over bonds is too slow for a liquid."""

from functools import lru_cache

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixBondLengths, FixCartesian, FixedLine, FixedPlane, FixScaled
from ase.geometry import find_mic
from scipy import sparse
from scipy.sparse.linalg import splu

from zoo.errors import ZooError

TOLERANCE = 1e-10  # Å²
MAX_ITERATIONS = 30
PARTIAL_CONSTRAINT_TYPES = FixCartesian, FixScaled, FixedLine, FixedPlane


class _ConstraintSolver:
    """The sparse linear system of a set of bond constraints.

    The arguments are the bytes of arrays, so that they can be cache keys.

    Args:
        pair_bytes: [bonds, 2] atom indices.
        inverse_mass_bytes: [atoms] in 1/amu, and 0 for fixed atoms.
    """

    def __init__(self, pair_bytes: bytes, inverse_mass_bytes: bytes) -> None:
        pairs = np.frombuffer(pair_bytes, int).reshape(-1, 2)
        self.inverse_masses = np.frombuffer(inverse_mass_bytes)
        self.is_active = self.inverse_masses[pairs].any(axis=1)  # [bonds] True with a free atom.
        bond_count = self.is_active.sum()
        signs, row_pointers = np.tile([1.0, -1.0], bond_count), 2 * np.arange(bond_count + 1)
        self.incidence = sparse.csr_array(
            (signs, pairs[self.is_active].ravel(), row_pointers),
            (bond_count, len(self.inverse_masses)),
        )
        self.scatter = self.incidence.multiply(self.inverse_masses > 0).T.tocsr()
        coupling = self.incidence.multiply(self.inverse_masses) @ self.scatter
        self.matrix = coupling.tocsc().sorted_indices()
        self.mass_coupling = self.matrix.data
        self.column_indices = np.arange(bond_count).repeat(np.diff(self.matrix.indptr))

    def compute_bond_vectors(self, atoms: Atoms) -> np.ndarray:
        """Return the minimum-image vectors [active bonds, 3] in Å."""
        vectors = self.incidence @ atoms.positions
        return find_mic(vectors, atoms.cell, atoms.pbc)[0] if atoms.pbc.any() else vectors

    def solve_constraint_impulses(
        self, directions: np.ndarray, bond_vectors: np.ndarray, residuals: np.ndarray
    ) -> np.ndarray:
        """Return the impulses [atoms, 3] that change each bond's r · dr/dt by its residual.

        Args:
            directions: [active bonds, 3] the vectors along which the impulses act.
            bond_vectors: [active bonds, 3] the vectors r.
            residuals: [active bonds]
        """
        projections = np.vecdot(bond_vectors[self.matrix.indices], directions[self.column_indices])
        self.matrix.data = self.mass_coupling * projections
        return self.scatter @ (splu(self.matrix).solve(residuals)[:, None] * directions)


_get_cached_solver = lru_cache(maxsize=4)(_ConstraintSolver)


class RattleConstraint(FixBondLengths):
    """A vectorized `FixBondLengths`. It requires `bondlengths`, and must follow any `FixAtoms`."""

    def _get_solver(self, atoms: Atoms) -> _ConstraintSolver:
        inverse_masses = 1 / atoms.get_masses()
        for constraint in atoms.constraints:
            if isinstance(constraint, FixAtoms):
                inverse_masses[constraint.index] = 0
        return _get_cached_solver(self.pairs.astype(int).tobytes(), inverse_masses.tobytes())

    def adjust_positions(self, atoms: Atoms, new: np.ndarray) -> None:
        solver = self._get_solver(atoms)
        old_vectors = solver.compute_bond_vectors(atoms)
        lengths = self.bondlengths[solver.is_active]
        for _ in range(MAX_ITERATIONS):
            vectors = old_vectors + solver.incidence @ (new - atoms.positions)
            residuals = (lengths**2 - np.vecdot(vectors, vectors)) / 2
            if (np.abs(residuals) < TOLERANCE).all():
                return
            impulses = solver.solve_constraint_impulses(old_vectors, vectors, residuals)
            new += solver.inverse_masses[:, None] * impulses
        raise ZooError(f"The bond constraints did not converge in {MAX_ITERATIONS} iterations.")

    def adjust_momenta(self, atoms: Atoms, momenta: np.ndarray) -> None:
        solver = self._get_solver(atoms)
        if len(vectors := solver.compute_bond_vectors(atoms)):
            velocities = solver.incidence @ (solver.inverse_masses[:, None] * momenta)
            residuals = np.vecdot(vectors, velocities)
            momenta -= solver.solve_constraint_impulses(vectors, vectors, residuals)


def constrain_bonds(atoms: Atoms, pairs: np.ndarray, lengths: np.ndarray) -> None:
    """Constrain `pairs` [bonds, 2] to `lengths` [bonds] in Å, and project the positions."""
    for constraint in atoms.constraints:
        if isinstance(constraint, PARTIAL_CONSTRAINT_TYPES) and len(
            conflicts := np.intersect1d(constraint.get_indices(), pairs)
        ):
            raise ZooError(
                f"Atom {conflicts[0] + 1} has a {type(constraint).__name__} constraint, and the "
                "force field constrains a bond to it. Use an unconstrained force field."
            )
    atoms.constraints = [*atoms.constraints, RattleConstraint(pairs, bondlengths=lengths)]
    atoms.set_positions(atoms.positions.copy())
