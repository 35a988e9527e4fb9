"""AM1-BCC charges from the weights of OpenFF's NAGL 1.0.0 (CC BY 4.0)."""

import io
from functools import cache, lru_cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rdkit import Chem, rdBase
from torch import nn

from zoo.data.molecules import parse_smiles
from zoo.errors import FileError, ZooError
from zoo.potentials.smirnoff.resonance import average_formal_charges
from zoo.potentials.smirnoff.topology import build_mdl_molecule
from zoo.utils.extras import require_extra

MODEL_FILE = "openff-gnn-am1bcc-1.0.0.pt"
MODEL_HASH = "7981e7f5b0b1e424c9e10a40d9e7606d96dcd3dd2b095cb4eeff6829f92238ee"
CHARGE_PROPERTY = "am1bcc_charges"
RING_SIZES = (3, 4, 5, 6)
PICKLED_CLASSES = (
    "pytorch_lightning.utilities.parsing.AttributeDict",
    "openff.nagl.nn.activation.ActivationFunction",
    "openff.nagl.lookups.AtomPropertiesLookupTableEntry",
    "openff.nagl.lookups.PropertyProvenance",
    "torch.nn.modules.activation.ReLU",
    "torch.nn.modules.activation.Sigmoid",
    "numpy.core.multiarray.scalar",
    "numpy.dtype",
)


class _Placeholder:
    """A stub for a pickled class, which stores its arguments and state and executes no code."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _read_checkpoint() -> dict[str, Any]:
    require_extra("nagl", "openff.nagl_models", "A molecule without explicit or library charges")
    package: Any = find_spec("openff.nagl_models")
    path = Path(package.origin).parent / "models" / "am1bcc" / MODEL_FILE
    contents = path.read_bytes() if path.is_file() else b""
    if sha256(contents).hexdigest() != MODEL_HASH:
        raise FileError(path, "is missing or has the wrong SHA-256. Reinstall openff-nagl-models")
    placeholders: list[Any] = [
        (type("Placeholder", (_Placeholder,), {}), name) for name in PICKLED_CLASSES[1:]
    ]
    with torch.serialization.safe_globals([(dict, PICKLED_CLASSES[0]), *placeholders]):
        return torch.load(io.BytesIO(contents), map_location="cpu", weights_only=True)


class NaglModel(nn.Module):
    def __init__(self, checkpoint: dict[str, Any]) -> None:
        from torch_geometric.nn import SAGEConv  # Slow to import.

        super().__init__()
        hyperparameters, weights = checkpoint["hyperparameters"], checkpoint["state_dict"]
        features = hyperparameters["config"]["atom_features"]
        self.elements, self.degrees = features[0]["categories"], features[1]["categories"]
        self.forbidden_patterns = hyperparameters["chemical_domain"]["forbidden_patterns"]
        self.lookup_table = hyperparameters["lookup_tables"][CHARGE_PROPERTY]["properties"]
        self.convolutions = nn.ModuleList()
        for layer in range(len(hyperparameters["config"]["convolution"]["layers"])):
            name = f"convolution_module.gcn_layers.{layer}"
            state_dict = {
                "lin_l.weight": weights[f"{name}.fc_neigh.weight"],
                "lin_l.bias": weights[f"{name}.fc_self.bias"],
                "lin_r.weight": weights[f"{name}.fc_self.weight"],
            }
            self.convolutions.append(SAGEConv(*state_dict["lin_l.weight"].shape[::-1]))
            self.convolutions[-1].load_state_dict(state_dict)
        name = f"readout_modules.{CHARGE_PROPERTY}.readout_layers"
        self.hidden_layer, self.output_layer = (
            (weights[f"{name}.{layer}.weight"], weights[f"{name}.{layer}.bias"]) for layer in (0, 3)
        )

    def look_up_charges(self, molecule: Chem.Mol) -> np.ndarray | None:
        """Return the charges of `molecule` from NAGL's `lookup_table`, or None if it is absent.

        The table overrides the network for molecules on which that is inaccurate.
        """
        with rdBase.BlockLogs():
            entry = self.lookup_table.get(Chem.MolToInchi(molecule, options="-FixedH"))
        if entry is None:
            return None
        fields = entry.state["__dict__"]
        values = [
            np.frombuffer(value.arguments[1])[0] if isinstance(value, _Placeholder) else value
            for value in fields["property_value"]
        ]
        # The entry may be another resonance form, in which case only the connectivity is matched.
        query = Chem.RWMol(parse_smiles(fields["mapped_smiles"]))
        match = query.GetSubstructMatch(molecule) or _extract_skeleton(query).GetSubstructMatch(
            _extract_skeleton(molecule)
        )
        return np.array(values)[list(match)]

    def _check_chemical_domain(self, molecule: Chem.Mol) -> None:
        for atom in molecule.GetAtoms():
            symbol, degree = atom.GetSymbol(), atom.GetDegree()
            if symbol not in self.elements or degree not in self.degrees:
                raise ZooError(f"NAGL was not trained on {symbol} atoms with {degree} neighbors")
        for smarts in self.forbidden_patterns:
            if molecule.HasSubstructMatch(Chem.MolFromSmarts(smarts)):
                raise ZooError(f"NAGL was not trained on the bond {smarts}")

    @torch.no_grad()
    def predict_charges(self, molecule: Chem.Mol) -> np.ndarray:
        self._check_chemical_domain(molecule)
        rows = [
            [
                *(atom.GetSymbol() == symbol for symbol in self.elements),
                *(atom.GetDegree() == degree for degree in self.degrees),
                charge,
                *(atom.IsInRingSize(size) for size in RING_SIZES),
            ]
            for atom, charge in zip(
                molecule.GetAtoms(), average_formal_charges(molecule), strict=True
            )
        ]
        features = torch.tensor(np.array(rows, dtype=np.float32))
        edges = torch.from_numpy(np.argwhere(Chem.GetAdjacencyMatrix(molecule)).T)
        for convolution in self.convolutions:
            features = convolution(features, edges).relu()
        hidden = nn.functional.linear(features, *self.hidden_layer).sigmoid()
        prior, electronegativity, hardness = (
            nn.functional.linear(hidden, *self.output_layer).double().T
        )
        # Electronegativity equalization, constrained to the total formal charge.
        charges = prior - electronegativity / hardness
        excess = charges.sum() - Chem.GetFormalCharge(molecule)
        return (charges - excess / hardness / (1 / hardness).sum()).numpy()


def _extract_skeleton(molecule: Chem.Mol) -> Chem.Mol:
    """Return a copy of `molecule` with neutral atoms and single bonds."""
    skeleton = Chem.RWMol(molecule)
    for atom in skeleton.GetAtoms():
        atom.SetFormalCharge(0)
    for bond in skeleton.GetBonds():
        bond.SetBondType(Chem.BondType.SINGLE)
    return skeleton


@cache
def _load_model() -> NaglModel:
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        return NaglModel(_read_checkpoint())


@lru_cache(maxsize=4096)
def compute_nagl_charges(smiles: str) -> np.ndarray:
    """Return the charges [atoms] in e of `smiles`, which is one connected molecule."""
    molecule = build_mdl_molecule(smiles)
    charges = _load_model().look_up_charges(molecule)
    if charges is None:
        with torch.autocast("cpu", enabled=False):
            charges = _load_model().predict_charges(molecule)
    return charges + (Chem.GetFormalCharge(molecule) - charges.sum()) / len(charges)
