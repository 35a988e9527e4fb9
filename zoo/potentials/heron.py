"""Heron, the default equivariant message-passing network, designed for accuracy per second.

Node features are spherical tensors, and edge features are invariant. The edges, which outnumber
the nodes, thus need only matrix products, and the tensor product is evaluated once per atom.

Shapes: `nodes` is [components, atoms, channels], and `edges` is [atoms, max_neighbors, channels].
"""

from typing import Annotated, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import silu

from zoo.backends.precision import disable_autocast
from zoo.data.graph import Graph
from zoo.nn.edges import (
    convolve_neighbors,
    gather_neighbors,
    project_on_edges,
    reverse_edges,
    sum_over_edges,
)
from zoo.nn.harmonics import GridProduct, SphericalHarmonics
from zoo.nn.layers import (
    DegreeLinear,
    ElementEmbedding,
    ScalarPadding,
    apply_rms_norm,
    create_linear,
)
from zoo.nn.radial import ExponentialGaussians, polynomial_cutoff
from zoo.nn.repulsion import NuclearRepulsion
from zoo.potentials.network import Network
from zoo.utils.config import Range

RADIAL_BASIS_SIZE = 10
RESIDUAL_GAIN = 0.2  # Training converges faster if the residual updates are initially small.
OUTPUT_LENGTH_SCALE = 0.3  # Å. Its product with the RMS force converts the readout to eV.


class EdgeGeometry(NamedTuple):
    graph: Graph
    harmonics: Tensor  # [components, atoms, max_neighbors]
    envelope: Tensor  # [atoms, max_neighbors, 1] aggregation weights, 0 at and beyond the cutoff


class AtomicEnvironment(NamedTuple):
    nodes: Tensor
    left: Tensor  # `left` and `right` are linear maps of the normalized `nodes`.
    right: Tensor
    invariants: Tensor  # [atoms, channels]


class InteractionBlock(nn.Module):
    """A gated edge update from the receiver and the sender, followed by a graph convolution."""

    def __init__(self, channels: int, max_degree: int) -> None:
        super().__init__()
        self.receiver_linear = DegreeLinear(max_degree, channels, gain=RESIDUAL_GAIN)
        self.sender_linear = DegreeLinear(max_degree, channels, gain=RESIDUAL_GAIN)
        self.gate_linear = create_linear(channels, channels, bias=True)
        self.value_linear = create_linear(channels, channels)
        self.edge_update = create_linear(channels, channels, gain=RESIDUAL_GAIN)
        self.filter_linear = create_linear(channels, channels)

    def forward(
        self, nodes: Tensor, edges: Tensor, geometry: EdgeGeometry
    ) -> tuple[Tensor, Tensor]:
        """Return the updated `nodes` and `edges`."""
        graph, harmonics, envelope = geometry
        normalized = apply_rms_norm(nodes)
        senders = self.sender_linear(normalized)
        receiver_projection = project_on_edges(harmonics, self.receiver_linear(normalized))
        sender_projection = reverse_edges(project_on_edges(harmonics, senders), graph)
        gate = silu(self.gate_linear(edges) + receiver_projection)
        edges = edges + self.edge_update(gate * (self.value_linear(edges) + sender_projection))

        filters = self.filter_linear(edges * envelope)
        return nodes + convolve_neighbors(senders, filters, graph), edges


class EdgeAggregation(nn.Module):
    """A sum of the edge messages at each receiver, followed by the invariants of the result."""

    def __init__(self, channels: int, max_degree: int) -> None:
        super().__init__()
        self.message_linear = DegreeLinear(max_degree, channels)
        self.left_linear = DegreeLinear(max_degree, channels)
        self.right_linear = DegreeLinear(max_degree, channels)
        self.scalar_linear = create_linear(channels, channels, bias=True)
        self.dot_product_linear = create_linear(channels, channels)

    def forward(self, nodes: Tensor, edges: Tensor, geometry: EdgeGeometry) -> AtomicEnvironment:
        messages = sum_over_edges(geometry.harmonics, edges * geometry.envelope)
        nodes = nodes + self.message_linear(messages)
        normalized = apply_rms_norm(nodes)
        left, right = self.left_linear(normalized), self.right_linear(normalized)
        invariants = silu(
            self.scalar_linear(normalized[0]) + self.dot_product_linear((left * right).mean(0))
        )
        return AtomicEnvironment(nodes, left, right, invariants)


class ManyBodyUpdate(nn.Module):
    """A tensor product of each atomic environment with itself, gated by its invariants."""

    def __init__(self, channels: int, max_degree: int) -> None:
        super().__init__()
        self.aggregation = EdgeAggregation(channels, max_degree)
        self.tensor_product = GridProduct(max_degree)
        self.gate_linear = create_linear(channels, channels)
        self.tensor_update = DegreeLinear(max_degree, channels, gain=RESIDUAL_GAIN)
        self.scalar_update = create_linear(channels, channels, gain=RESIDUAL_GAIN)
        self.padding = ScalarPadding(max_degree)

    def forward(self, nodes: Tensor, edges: Tensor, geometry: EdgeGeometry) -> Tensor:
        nodes, left, right, invariants = self.aggregation(nodes, edges, geometry)
        gated = self.tensor_product(left, right) * (1 + self.gate_linear(invariants))
        return nodes + self.tensor_update(gated) + self.padding(self.scalar_update(invariants))


class Readout(nn.Module):
    """The last layer: an aggregation that updates only the scalars, followed by an MLP."""

    def __init__(self, channels: int, max_degree: int) -> None:
        super().__init__()
        self.aggregation = EdgeAggregation(channels, max_degree)
        self.scalar_update = create_linear(channels, channels, gain=RESIDUAL_GAIN)
        self.hidden_linear = create_linear(channels, channels, bias=True)
        self.output_linear = create_linear(channels, 1, gain=0.5)

    def forward(
        self, nodes: Tensor, edges: Tensor, geometry: EdgeGeometry
    ) -> tuple[Tensor, Tensor]:
        """Return the unscaled energies [atoms] and the input of the MLP [atoms, channels]."""
        environment = self.aggregation(nodes, edges, geometry)
        scalars = environment.nodes[0] + self.scalar_update(environment.invariants)
        with disable_autocast(scalars):
            return self.output_linear(silu(self.hidden_linear(scalars)))[:, 0], scalars


class Heron(Network):
    """An equivariant message-passing network with invariant edge features and ZBL repulsion.

    Args:
        channels: The number of channels of the edge features and of each node component.
        layers: The number of layers, including the readout. Each aggregates the edge features,
            and each but the last also has a tensor product and an interaction block.
        max_degree: The highest degree (l_max) of the spherical harmonics and the node features.
        cutoff: The radius of the neighbor list in Å.
    """

    def __init__(
        self,
        channels: Annotated[int, Range(2, 1024)] = 32,
        layers: Annotated[int, Range(1, 16)] = 3,
        max_degree: Annotated[int, Range(1, 4)] = 2,
        cutoff: Annotated[float, Range(1, 20)] = 5.0,
    ) -> None:
        super().__init__(cutoff)
        self.harmonics = SphericalHarmonics(max_degree, normalization="component")
        self.radial_basis = ExponentialGaussians(RADIAL_BASIS_SIZE, cutoff)
        self.radial_linear = create_linear(RADIAL_BASIS_SIZE, channels, gain=2.0)
        self.node_embedding = ElementEmbedding(channels, std=1.0)
        self.receiver_embedding = ElementEmbedding(channels, std=0.5)
        self.sender_embedding = ElementEmbedding(channels, std=0.5)
        self.padding = ScalarPadding(max_degree)
        self.many_body_updates = nn.ModuleList(
            ManyBodyUpdate(channels, max_degree) for _ in range(layers - 1)
        )
        self.interactions = nn.ModuleList(
            InteractionBlock(channels, max_degree) for _ in range(layers - 1)
        )
        self.readout = Readout(channels, max_degree)
        self.repulsion = NuclearRepulsion()

    def atomic_energies(
        self, graph: Graph, distances: Tensor, directions: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        envelope = polynomial_cutoff(distances / self.cutoff) ** 2 * self.avg_num_neighbors.rsqrt()
        geometry = EdgeGeometry(graph, self.harmonics(directions), envelope[..., None])
        nodes = self.padding(self.node_embedding(graph.numbers))
        with disable_autocast(distances):
            edges = self.radial_linear(self.radial_basis(distances))
        edges = edges * (1 + self.receiver_embedding(graph.numbers))[:, None]
        edges = edges * gather_neighbors(1 + self.sender_embedding(graph.numbers), graph)

        layer_scalars = []
        for update, interaction in zip(self.many_body_updates, self.interactions, strict=True):
            nodes = update(nodes, edges, geometry)
            layer_scalars.append(nodes[0])
            nodes, edges = interaction(nodes, edges, geometry)
        output, scalars = self.readout(nodes, edges, geometry)
        energies = output * (OUTPUT_LENGTH_SCALE * self.force_scale)
        return energies + self.repulsion(graph, distances, self.cutoff), [*layer_scalars, scalars]
