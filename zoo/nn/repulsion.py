"""Short-range nuclear repulsion, for distances below those in the training data."""

import torch
from ase.data import covalent_radii
from torch import Tensor, nn

from zoo.backends.modules import Constant
from zoo.data.graph import Graph
from zoo.data.units import COULOMB
from zoo.nn.radial import compute_smooth_cutoff

# The universal screening function of Ziegler, Biersack and Littmark (ZBL).
SCREENING_LENGTH = 0.4685  # Å
SCREENING_TERMS = ((0.18175, 3.1998), (0.50986, 0.94229), (0.28022, 0.4029), (0.02817, 0.20162))
# The pair cutoff as a fraction of the summed covalent radii. It is below any bond length, so the
# network does not have to cancel the repulsion.
CUTOFF_FRACTION = 0.8
MIN_RADIUS = 0.45  # Å. Hydrogen's covalent radius would give a cutoff far below its bond lengths.


class NuclearRepulsion(nn.Module):
    """Screened Coulomb repulsion (ZBL), switched smoothly to zero below bond lengths."""

    def __init__(self) -> None:
        super().__init__()
        radii = torch.from_numpy(covalent_radii).clamp(min=MIN_RADIUS)
        charges = torch.arange(len(radii), dtype=torch.float64)
        self.element_table = Constant(
            torch.stack([charges, charges**0.23, CUTOFF_FRACTION * radii])
        )

    def forward(self, graph: Graph, distances: Tensor, cutoff: float) -> Tensor:
        """Return half of each atom's pair energies [atoms] in eV, for `distances` in Å."""
        parameters = self.element_table.value[:, graph.numbers]
        charge, screening, radius = parameters[..., None]
        sender_charge, sender_screening, sender_radius = parameters[:, graph.neighbors]
        x = distances * ((screening + sender_screening) / SCREENING_LENGTH)
        screened = sum(weight * torch.exp(x * -rate) for weight, rate in SCREENING_TERMS)
        switch = compute_smooth_cutoff(distances / (radius + sender_radius).clamp(max=cutoff))
        return (COULOMB / 2 * charge * sender_charge * screened * switch / distances).sum(1)
