"""Assignment of partial charges: user-specified charges, library charges, or NAGL."""

import numpy as np
from ase import Atoms
from rdkit import Chem

from zoo.data.molecules import canonicalize_smiles, parse_smiles, write_mapped_smiles
from zoo.errors import MissingExtraError, ZooError
from zoo.potentials.smirnoff.force_field import SmirnoffForceField
from zoo.potentials.smirnoff.nagl import MODEL_FILE, MODEL_HASH, compute_nagl_charges
from zoo.potentials.smirnoff.offxml_editing import replace_empty_sections
from zoo.potentials.smirnoff.topology import build_mdl_molecule, find_tagged_atoms

TOTAL_CHARGE_TOLERANCE = 0.01  # e per molecule, since rounding errors accumulate in a box.
NAGL_SECTION = (
    f'<NAGLCharges version="0.3" model_file="{MODEL_FILE}" model_file_hash="{MODEL_HASH}"/>'
)


def _check_total_charge(charges: np.ndarray, formal_charge: int, molecule_count: int = 1) -> None:
    if not abs(charges.sum() - formal_charge) < TOTAL_CHARGE_TOLERANCE * molecule_count:
        raise ZooError(
            f"the partial charges sum to {charges.sum():.3f}, "
            f"expected the formal charge {formal_charge}"
        )


class ChargeAssigner:
    """The charge methods of `force_field`, with a cache by SMILES."""

    def __init__(self, force_field: SmirnoffForceField) -> None:
        self.library = force_field.parameters["LibraryCharges"]
        self.charge_model = force_field.charge_model
        self.has_electrostatics = "Electrostatics" in force_field.nonbonded
        self.has_used_nagl = False
        self.cache: dict[str, np.ndarray] = {}

    def assign_charges(self, atoms: Atoms, molecules: tuple[str, ...]) -> np.ndarray:
        """Return `arrays["partial_charges"]`, by default those of `molecules`: [atoms] in e."""
        if "partial_charges" not in atoms.arrays:
            return np.concatenate([self._get_molecule_charges(smiles) for smiles in molecules])
        if not self.has_electrostatics:
            raise ZooError("`charges` is set, but the force field has no Electrostatics section")
        charges = atoms.arrays["partial_charges"].astype(float)
        formal_charge = sum(Chem.GetFormalCharge(parse_smiles(smiles)) for smiles in molecules)
        _check_total_charge(charges, formal_charge, len(molecules))
        return charges

    def update_charge_section(self, text: str) -> str:
        """Replace `ToolkitAM1BCC` in `text` by `NAGLCharges`, if NAGL has assigned any charges."""
        if self.has_used_nagl and self.charge_model and self.charge_model.tag == "ToolkitAM1BCC":
            return replace_empty_sections(text, "ToolkitAM1BCC", NAGL_SECTION)
        return text

    def _get_molecule_charges(self, smiles: str) -> np.ndarray:
        """Return library charges for fully matched fragments of `smiles`, and NAGL's for others."""
        if smiles in self.cache:
            return self.cache[smiles]
        molecule = build_mdl_molecule(smiles)
        if not self.has_electrostatics:
            return self.cache.setdefault(smiles, np.zeros(molecule.GetNumAtoms()))
        charges = np.full(molecule.GetNumAtoms(), np.nan)
        for parameter in self.library:
            for tagged_atoms in find_tagged_atoms(parameter, molecule):
                charges[list(tagged_atoms)] = parameter.values
        needs_nagl = bool(np.isnan(charges).any())
        fragment_atoms: list[list[int]] = []
        fragments = Chem.GetMolFrags(molecule, asMols=True, fragsMolAtomMapping=fragment_atoms)
        for atoms, fragment in zip(map(list, fragment_atoms), fragments, strict=True):
            try:
                if np.isnan(charges[atoms]).any():
                    charges[atoms] = self._predict_charges(fragment)
                _check_total_charge(charges[atoms], Chem.GetFormalCharge(fragment))
            except MissingExtraError:
                raise
            except ZooError as error:
                name = canonicalize_smiles(write_mapped_smiles(fragment))
                raise ZooError(f"{name} requires explicit `charges`: {error}") from None
        self.has_used_nagl |= needs_nagl
        return self.cache.setdefault(smiles, charges)

    def _predict_charges(self, fragment: Chem.Mol) -> np.ndarray:
        if self.charge_model is None:
            raise ZooError(
                "LibraryCharges does not cover it, and there is no other charge method "
                "(NAGLCharges or ToolkitAM1BCC)"
            )
        if (requested := self.charge_model.attributes.get("model_file", MODEL_FILE)) != MODEL_FILE:
            raise ZooError(f"the NAGL model_file must be {MODEL_FILE}, not {requested}")
        return compute_nagl_charges(write_mapped_smiles(fragment))
