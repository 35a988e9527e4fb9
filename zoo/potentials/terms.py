"""Energy terms that are added to a network's energy."""

import torch
from torch import Tensor, nn

from zoo.backends.modules import FixedDtypeModule
from zoo.backends.precision import disable_autocast
from zoo.backends.protocol import AtomicOutputs
from zoo.data.graph import Graph
from zoo.data.systems import SystemBatch
from zoo.nn.layers import ELEMENT_COUNT
from zoo.nn.radial import polynomial_cutoff
from zoo.potentials.network import require_atomic_shape


class EnergyTerm(nn.Module):
    """An additive energy term, whose `forward` maps a `SystemBatch` to energies [atoms] in eV.

    They may depend on `pos`, `cell`, `volume` and the edge vectors. Autograd gives the derivatives.
    The neighbor table includes edges beyond `cutoff`, so multiply edge values by the envelope.
    """

    cutoff: float  # Å. The potential sets it to that of its network.

    is_long_range = False  # Whether atoms beyond the network's cutoff interact.
    supports_static_shapes = False  # Whether `forward` runs without host synchronization.

    def compute_envelope(self, distances: Tensor) -> Tensor:
        """Return weights that fall smoothly from 1 at a distance of 0 Å to 0 at `cutoff`."""
        return polynomial_cutoff(distances / self.cutoff)

    def add_outputs(self, outputs: AtomicOutputs, systems: SystemBatch) -> AtomicOutputs:
        """Add this term to `outputs`. Its virial is shared equally by a system's atoms."""
        is_training = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad(), disable_autocast(systems.pos):
            graph = Graph(*(tensor.clone() for tensor in systems.graph))
            systems = SystemBatch(graph, *(tensor.clone() for tensor in systems[1:]))
            shifts = torch.zeros_like(systems.pos, requires_grad=True)
            deformations = torch.eye(3).to(shifts).expand_as(systems.cell).clone().requires_grad_()
            energies = self(systems.displace_atoms(shifts).apply_deformation(deformations))
            require_atomic_shape(self, energies)
            gradients, strain_derivatives = torch.autograd.grad(
                energies.sum() + 0 * shifts.sum(),  # A term need not depend on the geometry.
                [shifts, deformations],
                create_graph=is_training,
                materialize_grads=True,
            )
        sizes = systems.sum_by_system(torch.ones_like(energies))
        shares = (strain_derivatives / sizes[:, None, None])[systems.batch]
        return outputs._replace(
            energies=outputs.energies + energies,
            forces=outputs.forces - gradients.to(outputs.forces),
            strain_derivatives=outputs.strain_derivatives + shares,
        )


class ReferenceEnergies(EnergyTerm, FixedDtypeModule):
    """A constant energy for each element (E0), in float64 at any network precision."""

    supports_static_shapes = True
    values: Tensor  # eV, by atomic number

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(ELEMENT_COUNT).double(), persistent=False)

    def forward(self, systems: SystemBatch) -> Tensor:
        return self.values[systems.z]

    def add_outputs(self, outputs: AtomicOutputs, systems: SystemBatch) -> AtomicOutputs:
        return AtomicOutputs(self.forward(systems) + outputs.energies, *outputs[1:])


# The optional terms. `--model.potential.NAME true` adds one.
TERMS: dict[str, type[EnergyTerm]] = {}
