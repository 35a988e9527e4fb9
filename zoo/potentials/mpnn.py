"""The message-passing network of E3x's MD17 tutorial (Unke and Maennel 2024).

It computes the same function, with the same weight initialization. Pseudotensors are omitted: they
first arise in the second pass, and the third and last pass cannot couple them to scalars.

Shapes: `nodes` is [components, atoms, features], `radial` is [atoms, max_neighbors, basis_size],
and `harmonics` is [components, atoms, max_neighbors].
"""

from functools import partial
from typing import Annotated, cast

import torch
from torch import Tensor, nn

from zoo.backends.modules import Constant
from zoo.backends.precision import disable_autocast
from zoo.data.graph import Graph
from zoo.data.units import ENERGY_UNITS
from zoo.nn.edges import gather_neighbors, project_on_edges, reverse_edges, sum_over_edges
from zoo.nn.harmonics import (
    SphericalHarmonics,
    compute_clebsch_gordan,
    compute_component_degrees,
    compute_degree_masks,
    get_component_slice,
    list_coupling_paths,
)
from zoo.nn.layers import DegreeLinear, ElementEmbedding, ScalarPadding, create_linear
from zoo.nn.radial import ReciprocalBernstein, compute_smooth_cutoff
from zoo.potentials.network import Network
from zoo.utils.config import Range


def _sample_truncated_normal(*shape: int) -> Tensor:
    """Sample as Flax does: truncate at two standard deviations, and rescale to unit variance."""
    return nn.init.trunc_normal_(torch.empty(shape)) / 0.87962566


class MessagePass(nn.Module):
    """A sum over the edges of the tensor product of the edge's filter and the sender's features.

    Args:
        max_degrees: The highest degrees of the filter, the input and the output.
    """

    def __init__(self, basis_size: int, features: int, max_degrees: tuple[int, int, int]) -> None:
        super().__init__()
        filter_degree, _, _ = max_degrees
        self.filters = nn.Parameter(
            _sample_truncated_normal(filter_degree + 1, basis_size, features) / basis_size**0.5
        )
        self.paths = list_coupling_paths(*max_degrees)
        output_degrees = torch.tensor([l3 for _, _, l3 in self.paths])
        fan_in = output_degrees.bincount()[output_degrees, None]
        self.path_weights = nn.Parameter(
            _sample_truncated_normal(len(self.paths), features) / fan_in.sqrt()
        )


class ScalarInputPass(MessagePass):
    """The first message pass. Its input is scalar, so output degrees equal filter degrees."""

    def __init__(self, basis_size: int, features: int, max_degree: int) -> None:
        super().__init__(basis_size, features, (max_degree, 0, max_degree))
        self.degree_masks = Constant(compute_degree_masks(max_degree).T[..., None, None])

    def forward(self, nodes: Tensor, radial: Tensor, harmonics: Tensor, graph: Graph) -> Tensor:
        senders = gather_neighbors(nodes[0], graph)
        filters = self.filters * self.path_weights[:, None]
        messages = [
            sum_over_edges(harmonics, (radial @ weights) * senders) * mask
            for weights, mask in zip(filters, self.degree_masks.value, strict=True)
        ]
        return sum(messages[1:], messages[0])


def _build_coupling_matrix(filter_degree: int, max_degree: int) -> Tensor:
    """Return coefficients [output components of all paths, filter components * node components]."""
    component_count, blocks = (max_degree + 1) ** 2, []
    for l1, l2, l3 in list_coupling_paths(max_degree, max_degree, max_degree):
        block = torch.zeros(2 * l3 + 1, component_count, component_count, dtype=torch.float64)
        coefficients = compute_clebsch_gordan(l1, l2, l3).movedim(2, 0)
        block[:, get_component_slice(l1), get_component_slice(l2)] = coefficients
        blocks.append(block[:, get_component_slice(filter_degree)].flatten(1))
    return torch.cat(blocks)


class TensorPass(MessagePass):
    """The second message pass, with all paths. It sums outer products and couples once per atom."""

    def __init__(self, basis_size: int, features: int, max_degree: int) -> None:
        super().__init__(basis_size, features, (max_degree,) * 3)
        # The coupling matrices have one row for each output component of each path.
        rows = [
            (index, l3**2 + m)
            for index, (_, _, l3) in enumerate(self.paths)
            for m in range(2 * l3 + 1)
        ]
        path_indices, component_indices = torch.tensor(rows).T
        self.couplings = nn.ModuleList(
            Constant(partial(_build_coupling_matrix, degree, max_degree))
            for degree in range(max_degree + 1)
        )
        self.paths_to_rows = Constant(nn.functional.one_hot(path_indices))
        self.rows_to_components = Constant(nn.functional.one_hot(component_indices).T)

    def forward(self, nodes: Tensor, radial: Tensor, harmonics: Tensor, graph: Graph) -> Tensor:
        _, atom_count, features = nodes.shape
        # [atoms, max_neighbors, components, features]
        senders = gather_neighbors(nodes.transpose(0, 1), graph)
        coupled = []
        for degree, (weights, coupling) in enumerate(
            zip(self.filters, self.couplings, strict=True)
        ):
            filtered = ((radial @ weights)[:, :, None] * senders).flatten(2)
            outer = torch.bmm(harmonics[get_component_slice(degree)].transpose(0, 1), filtered)
            matrix = cast(Constant, coupling).value.expand(atom_count, -1, -1)
            coupled.append(torch.bmm(matrix, outer.view(atom_count, -1, features)))
        weighted = sum(coupled[1:], coupled[0]) * (self.paths_to_rows.value @ self.path_weights)
        reduction = self.rows_to_components.value.expand(atom_count, -1, -1)
        return torch.bmm(reduction, weighted).transpose(0, 1)


class ScalarOutputPass(MessagePass):
    """The last message pass. Its scalar output couples only equal filter and input degrees."""

    def __init__(self, basis_size: int, features: int, max_degree: int) -> None:
        super().__init__(basis_size, features, (max_degree, max_degree, 0))
        degrees = compute_component_degrees(max_degree)
        # Messages are computed on the reverse edges, which negates the odd degrees.
        coupling = (-1.0) ** degrees / (2 * degrees.double() + 1).sqrt()
        self.couplings = Constant((compute_degree_masks(max_degree).T * coupling)[..., None, None])

    def forward(self, nodes: Tensor, radial: Tensor, harmonics: Tensor, graph: Graph) -> Tensor:
        filters = self.filters * self.path_weights[:, None]
        messages = [
            project_on_edges(harmonics * coupling, nodes) * (radial @ weights)
            for weights, coupling in zip(filters, self.couplings.value, strict=True)
        ]
        return reverse_edges(sum(messages[1:], messages[0]), graph).sum(1)[None]


class GatedMLP(nn.Module):
    """Two atom-wise linear layers with a scalar gate between them. Its initial output is zero."""

    def __init__(self, features: int, max_degree: int) -> None:
        super().__init__()
        self.hidden_linear = DegreeLinear(max_degree, features)
        weight = self.hidden_linear.weight
        weight.data = _sample_truncated_normal(*weight.shape) / features**0.5
        self.output_linear = DegreeLinear(max_degree, features, gain=0.0)
        self.hidden_bias = nn.Parameter(torch.zeros(features))
        self.output_bias = nn.Parameter(torch.zeros(features))
        self.padding = ScalarPadding(max_degree)

    def forward(self, nodes: Tensor) -> Tensor:
        hidden = self.hidden_linear(nodes) + self.padding(self.hidden_bias)
        return self.output_linear(hidden * hidden[0].sigmoid()) + self.padding(self.output_bias)


class TutorialMPNN(Network):
    """The equivariant network of E3x's MD17 tutorial, with three message passes.

    Args:
        features: The number of channels of each node component.
        max_degree: The highest degree (l_max) of the spherical harmonics and the node features.
        num_basis_functions: The number of reciprocal Bernstein polynomials in the radial basis.
        cutoff: The radius of the neighbor list in Å.
    """

    def __init__(
        self,
        features: Annotated[int, Range(1, 1024)] = 32,
        max_degree: Annotated[int, Range(1, 4)] = 2,
        num_basis_functions: Annotated[int, Range(2, 128)] = 16,
        cutoff: Annotated[float, Range(1, 20)] = 5.0,
    ) -> None:
        super().__init__(cutoff)
        self.radial_basis = ReciprocalBernstein(num_basis_functions)
        self.harmonics = SphericalHarmonics(max_degree, normalization="norm")
        self.node_embedding = ElementEmbedding(features, std=features**-0.5)
        self.padding = ScalarPadding(max_degree)
        self.message_passes = nn.ModuleList(
            pass_class(num_basis_functions, features, max_degree)
            for pass_class in (ScalarInputPass, TensorPass, ScalarOutputPass)
        )
        self.mlps = nn.ModuleList(
            GatedMLP(features, degree) for degree in (max_degree, max_degree, 0)
        )
        self.readout = create_linear(features, 1, gain=0.0)
        self.element_bias = ElementEmbedding(1, std=0.0)

    def atomic_energies(
        self, graph: Graph, distances: Tensor, directions: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        radial = self.radial_basis(distances)
        radial = radial * compute_smooth_cutoff(distances / self.cutoff)[..., None]
        harmonics = self.harmonics(directions)
        nodes, layer_scalars = self.padding(self.node_embedding(graph.numbers)), []
        for message_pass, mlp in zip(self.message_passes, self.mlps, strict=True):
            messages = message_pass(nodes, radial, harmonics, graph)
            nodes = nodes[: messages.shape[0]]
            nodes = nodes + mlp(nodes + messages)
            layer_scalars.append(nodes[0])
        with disable_autocast(nodes):
            energies = self.readout(nodes[0]) + self.element_bias(graph.numbers)
        return energies[:, 0] * ENERGY_UNITS["kcal/mol"], layer_scalars
