"""Generate the bundled data of configs/composite.yaml. Requires the `labelling` extra."""

import json
from typing import Any

import numpy as np
from ase import Atoms
from ase.constraints import FixInternals
from ase.data import s22
from ase.optimize import BFGS
from CoolProp.CoolProp import PropsSI
from rdkit.Chem import AllChem, Mol, rdMolTransforms
from scipy.spatial.distance import cdist
from tblite.ase import TBLite

from scripts.datasets.ethanol import compute_pbe_labels
from zoo.data.molecules import get_atomic_numbers, parse_smiles, perceive_smiles
from zoo.data.paths import BUNDLED_DIRECTORY
from zoo.data.units import ENERGY_UNITS

KCAL = ENERGY_UNITS["kcal/mol"]
SCANS = {
    "Methanol, H-C-O-H": ("CO", [2, 0, 1, 5], range(0, 120, 15)),
    "Ethanol, H-C-C-O": ("CCO", [3, 0, 1, 2], range(0, 120, 15)),
    "Ethanol, C-C-O-H": ("CCO", [0, 1, 2, 8], range(-180, 180, 15)),
}
DIMERS = (
    "Water_dimer",
    "Methane_dimer",
    "Ethene_dimer",
    "Benzene-methane_complex",
    "Benzene-water_complex",
    "Benzene_dimer_T-shaped",
    "Benzene_dimer_parallel_displaced",
)
SEPARATIONS = (0.9, 1.0, 1.2, 1.5, 2.0)
LIQUIDS = {"Methanol": "CO", "Ethanol": "CCO"}
TEMPERATURE_K = 300.0


def compute_torsion_scan(
    name: str, smiles: str, dihedral: list[int], angles: range
) -> dict[str, Any]:
    """Fix `dihedral` at each of `angles`, relax with GFN2-xTB, and label with PBE/def2-SVP."""
    molecule, conformers, energies = Mol(parse_smiles(smiles)), [], []
    AllChem.EmbedMolecule(molecule, randomSeed=1)
    for angle in angles:
        rdMolTransforms.SetDihedralDeg(molecule.GetConformer(), *dihedral, angle)
        atoms = Atoms(get_atomic_numbers(molecule), molecule.GetConformer().GetPositions())
        atoms.calc = TBLite(method="GFN2-xTB", verbosity=0)
        atoms.set_constraint(FixInternals(dihedrals_deg=[[angle % 360, dihedral]]))
        BFGS(atoms, logfile=None).run(fmax=0.005, steps=300)
        conformers.append(atoms.positions.round(5).tolist())
        energies.append(compute_pbe_labels(atoms)[0] / KCAL)
    return {
        "name": name,
        "smiles": smiles,
        "dihedral": dihedral,
        "angles": list(angles),
        "energies": (np.array(energies) - min(energies)).round(4).tolist(),
        "conformers": conformers,
    }


def build_dimer_curve(name: str) -> dict[str, Any]:
    monomer_size = s22.get_number_of_dimer_atoms(name)[0]
    dimers = [s22.create_s22_system(name, separation) for separation in SEPARATIONS]
    energies = [s22.get_interaction_energy_s22x5(name, separation) for separation in SEPARATIONS]
    min_distances = [
        cdist(atoms.positions[:monomer_size], atoms.positions[monomer_size:]).min()
        for atoms in dimers
    ]
    return {
        "name": name.replace("_", " "),
        "smiles_a": perceive_smiles(dimers[1][:monomer_size], 0),
        "smiles_b": perceive_smiles(dimers[1][monomer_size:], 0),
        "distances": np.round(min_distances, 3).tolist(),
        "energies": (np.array(energies) / KCAL).round(3).tolist(),
        "geometries": [atoms.positions.round(5).tolist() for atoms in dimers],
    }


def compute_liquid_properties(name: str, smiles: str) -> dict[str, Any]:
    density = PropsSI("Dmass", "T", TEMPERATURE_K, "P", 101325, name)
    vapor_enthalpy, liquid_enthalpy = (
        PropsSI("Hmolar", "T", TEMPERATURE_K, "Q", vapor_quality, name) for vapor_quality in (1, 0)
    )
    properties = {
        "density": round(density / 1000, 4),
        "hvap": round((vapor_enthalpy - liquid_enthalpy) / 1000, 2),
    }
    return {
        "smiles": smiles,
        "temperature": TEMPERATURE_K,
        "pressure": 1.0,
        "properties": {key: {"value": value} for key, value in properties.items()},
    }


def write_entries(name: str, source: str, entries: list[dict[str, Any]]) -> None:
    lines = ",\n".join(map(json.dumps, entries))
    (BUNDLED_DIRECTORY / name).write_text(
        f'{{"source": {json.dumps(source)}, "entries": [\n{lines}\n]}}\n'
    )


def main() -> None:
    write_entries(
        "alcohol_liquids.json",
        "Computed with CoolProp (Bell et al. 2014) from reference equations of state",
        [compute_liquid_properties(*pair) for pair in LIQUIDS.items()],
    )
    write_entries(
        "s22x5_sample.json",
        "CCSD(T) curves of S22x5 (Grafova et al. 2010), as ASE ships them",
        [build_dimer_curve(name) for name in DIMERS],
    )
    write_entries(
        "alcohol_scans.json",
        "Generated: PBE/def2-SVP energies at GFN2-xTB geometries",
        [compute_torsion_scan(name, *definition) for name, definition in SCANS.items()],
    )


if __name__ == "__main__":
    main()
