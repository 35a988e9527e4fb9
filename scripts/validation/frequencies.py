"""Compare the shipped ethanol model's frequencies with PySCF. Requires the `labelling` extra."""

import numpy as np
from ase import Atoms, units
from ase.build import molecule
from ase.calculators.calculator import Calculator
from ase.optimize import BFGS
from pyscf import dft, gto

import zoo
from zoo.simulation.vibrations import compute_hessian, compute_normal_modes

FMAX = 1e-3  # eV/Å


def run_scf(atoms: Atoms) -> dft.rks.RKS:
    geometry = list(zip(atoms.get_chemical_symbols(), atoms.positions, strict=True))
    solver = dft.RKS(gto.M(atom=geometry, basis="def2-svp", verbose=0), xc="pbe")
    solver.grids.level = 4
    return solver.density_fit().run(conv_tol=1e-10, chkfile=None)


class PBECalculator(Calculator):
    implemented_properties = ("energy", "forces")

    def calculate(self, atoms: Atoms, *arguments: object) -> None:
        super().calculate(atoms, *arguments)
        solver = run_scf(atoms)
        gradient = solver.nuc_grad_method().set(grid_response=True).kernel()
        forces = -gradient * units.Hartree / units.Bohr
        self.results = {"energy": solver.e_tot * units.Hartree, "forces": forces}


def main() -> None:
    """Compare the anti conformer's frequencies, each at the minimum of its method."""
    atoms = molecule("CH3CH2OH")
    atoms.calc = zoo.Calculator("ethanol", "float64", compile=False)
    BFGS(atoms, logfile=None).run(FMAX)
    model_hessian = compute_hessian(atoms.calc.potential, atoms)
    model_wavenumbers = compute_normal_modes(atoms, model_hessian).energies / units.invcm

    atoms.calc = PBECalculator()
    optimizer = BFGS(atoms, logfile=None)
    # The model's Hessian as the initial guess saves most of the DFT steps.
    optimizer.H0 = model_hessian + 0.5 * np.eye(len(model_hessian))
    optimizer.run(FMAX)
    blocks = run_scf(atoms).Hessian().kernel() * units.Hartree / units.Bohr**2
    dft_hessian = blocks.swapaxes(1, 2).reshape(model_hessian.shape)
    dft_wavenumbers = compute_normal_modes(atoms, dft_hessian).energies / units.invcm
    print(np.column_stack([model_wavenumbers, dft_wavenumbers]).round(1))
    print(
        f"Mean absolute difference: {np.abs(model_wavenumbers - dft_wavenumbers).mean():.2f} cm⁻¹"
    )


if __name__ == "__main__":
    main()
