"""Molecular dynamics of any potential, through its calculator and ASE's integrators."""

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.md.md import MolecularDynamics
from ase.md.velocitydistribution import thermalize_momenta
from ase.optimize import FIRE
from rdkit import Chem
from scipy import sparse

from zoo.data.molecules import BROKEN_BOND_STRETCH, parse_smiles
from zoo.errors import ZooError
from zoo.integrations.ase import Calculator
from zoo.liquids.engine import Frame
from zoo.liquids.state import State
from zoo.potentials.potential import Potential
from zoo.simulation.dynamics import create_integrator

MOLECULAR_MIN_MASS, ATOMIC_MIN_MASS = 4.0, 40.0  # amu
MOLECULAR_TIME_STEP, ATOMIC_TIME_STEP = 0.001, 0.01  # ps
EQUILIBRATION_STEPS = 300


class AseEngine:
    """Nosé-Hoover chains with the MTK barostat for a liquid, and Langevin dynamics for a gas."""

    def __init__(self, potential: Potential, state: State, atoms: Atoms, seed: int) -> None:
        self.state, self.atoms, self.rng = state, atoms, np.random.default_rng(seed)
        adjacency_matrices = [
            sparse.coo_array(Chem.GetAdjacencyMatrix(parse_smiles(molecule.smiles)))
            for molecule in state.molecule_instances
        ]
        self.bonds = np.stack(sparse.block_diag(adjacency_matrices).nonzero())
        self.time_step = MOLECULAR_TIME_STEP if self.bonds.size else ATOMIC_TIME_STEP
        min_mass = MOLECULAR_MIN_MASS if self.bonds.size else ATOMIC_MIN_MASS
        atoms.set_masses(atoms.get_masses().clip(min_mass))
        atoms.calc = Calculator(potential, device=potential.device)
        thermalize_momenta(atoms, state.temperature, rng=self.rng)
        self.dynamics = self._create_dynamics(state.pressure)

    def _create_dynamics(self, pressure: float | None) -> MolecularDynamics:
        """Return an NPT integrator at `pressure` in atm, or an NVT integrator for None."""
        return create_integrator(
            self.atoms,
            "nvt" if pressure is None else "npt",
            1000 * self.time_step,
            self.state.temperature,
            pressure or 0.0,
            self.rng,
        )

    def minimize_and_equilibrate(self) -> None:
        momenta = self.atoms.get_momenta()
        FIRE(self.atoms, logfile=None).run(fmax=0.3, steps=50)
        self.atoms.set_momenta(momenta)
        self._create_dynamics(None).run(EQUILIBRATION_STEPS)
        self.dynamics = self._create_dynamics(self.state.pressure)

    def run_steps(self, step_count: int) -> Frame:
        atoms = self.atoms
        if len(atoms) > 1:
            for _ in range(step_count):
                self.dynamics.step()
        lengths = np.linalg.norm(np.subtract(*atoms.positions[self.bonds]), axis=1)
        max_lengths = BROKEN_BOND_STRETCH * covalent_radii[atoms.numbers[self.bonds]].sum(axis=0)
        if (lengths > max_lengths).any():
            raise ZooError(
                f"a bond length exceeded {BROKEN_BOND_STRETCH} times the sum of the covalent radii"
            )
        energy = atoms.get_potential_energy()
        return Frame(atoms.cell[0, 0], energy, energy, np.zeros(3), atoms.positions.copy())
