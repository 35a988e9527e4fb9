"""The base class of networks, which map a neighbor table to one energy for each atom."""

from abc import ABC, abstractmethod
from typing import Annotated

import torch
from torch import Tensor

from zoo.backends.modules import ConversionCounter
from zoo.backends.precision import disable_autocast
from zoo.backends.protocol import AtomicOutputs
from zoo.data.graph import Graph
from zoo.errors import ZooError
from zoo.nn.edges import reverse_edges
from zoo.nn.layers import ELEMENT_COUNT
from zoo.nn.radial import polynomial_cutoff
from zoo.utils.config import Range, check_value

Cutoff = Annotated[float, Range(1, 20)]  # Å


def require_atomic_shape(module: object, energies: Tensor) -> None:
    if energies.ndim != 1:
        name, shape = type(module).__name__, list(energies.shape)
        raise ZooError(f"{name} must return energies of shape [atoms], not {shape}.")


class Network(ConversionCounter, ABC):
    """The base class of message-passing networks. A subclass implements `atomic_energies`.

    It must not branch on the values or sizes of tensors, since one trace serves every input.
    Edges beyond the cutoff must contribute nothing.
    """

    force_scale: Tensor  # eV/Å, the RMS of the training forces
    avg_num_neighbors: Tensor  # within the cutoff, in the training frames
    isolated_atom_corrections: Tensor  # [elements] eV

    def __init__(self, cutoff: float) -> None:
        super().__init__()
        check_value("model.potential.cutoff", cutoff, Cutoff)
        self.cutoff = cutoff
        self.register_buffer("force_scale", torch.tensor(1.0))
        self.register_buffer("avg_num_neighbors", torch.tensor(10.0))
        self.register_buffer("isolated_atom_corrections", torch.zeros(ELEMENT_COUNT))

    @abstractmethod
    def atomic_energies(
        self, graph: Graph, distances: Tensor, directions: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Compute the energies [atoms] in eV, and each layer's invariants [atoms, channels].

        The uncertainty is estimated from the invariants.

        Args:
            distances: [atoms, max_neighbors] Å.
            directions: [3, atoms, max_neighbors] unit vectors.
        """

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        """Return the energies [atoms] in eV, and the features [atoms, features]."""
        vectors = graph.vectors.movedim(-1, 0).contiguous()  # Rows of 3 do not vectorize.
        distances = (vectors * vectors).sum(0).sqrt()
        energies, invariants = self.atomic_energies(graph, distances, vectors / distances)
        require_atomic_shape(self, energies)
        corrections = self.isolated_atom_corrections[graph.numbers]
        energies = energies + corrections * self._compute_isolation_weight(distances)
        return energies, torch.cat([layer.detach().to(energies.dtype) for layer in invariants], 1)

    def _compute_isolation_weight(self, distances: Tensor) -> Tensor:
        """Return weights [atoms]: 1 without neighbors, and 0 with one within about `cutoff` / 2."""
        coordination = (2 * polynomial_cutoff(distances / self.cutoff).sum(1)).clamp(max=1)
        return 1 - coordination * coordination * (3 - 2 * coordination)

    @staticmethod
    def differentiate_energies(
        energies: Tensor, features: Tensor, graph: Graph, is_training: bool
    ) -> AtomicOutputs:
        """Compute forces and strain derivatives of `energies`, differentiably if `is_training`."""
        with disable_autocast(energies):
            (gradients,) = torch.autograd.grad(
                energies.sum(), graph.vectors, create_graph=is_training
            )
            # An atom is the source of the edges in its row, and the target of the reverse edges.
            forces = (gradients - reverse_edges(gradients, graph)).sum(1)
            strain_derivatives = torch.bmm(graph.vectors.detach().mT, gradients)
        energies = energies if is_training else energies.detach()
        return AtomicOutputs(energies, forces, strain_derivatives, features)

    def compute_outputs(self, graph: Graph, is_training: bool) -> AtomicOutputs:
        """Evaluate eagerly, also under `no_grad` or `inference_mode`."""
        with torch.inference_mode(False), torch.enable_grad():
            graph = Graph(*(x.clone() if x.is_inference() else x for x in graph))
            graph = graph._replace(vectors=graph.vectors.detach().requires_grad_())
            energies, features = self(graph)
            return self.differentiate_energies(energies, features, graph, is_training)
