"""CUDA graphs of functions that evaluate a network."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

from zoo.backends.compiled.model import CompiledModel
from zoo.backends.cuda_graphs import GraphedFunction, Outputs
from zoo.backends.tensors import WeightTable
from zoo.data.graph import MIN_DISTANCE, find_pairs
from zoo.data.systems import System, SystemBatch
from zoo.data.verlet_list import CandidateEdges, VerletList, build_neighbor_table
from zoo.potentials.potential import Prediction
from zoo.potentials.uncertainty import DeviceUncertainty

if TYPE_CHECKING:
    from zoo.potentials.neural import NeuralPotential

WIDTH_STEP = 4  # A neighbor table's width is a multiple of it.


class GraphedNetworkFunction:
    """A `GraphedFunction` that is recaptured when the compiled model or a weight address changes.

    Args:
        function: Evaluates `potential`, under the conditions of `GraphedFunction`.
        is_training: Whether `function` differentiates with respect to the parameters.
    """

    def __init__(
        self, potential: "NeuralPotential", function: Callable[..., Outputs], is_training: bool
    ) -> None:
        self.potential, self.function, self.is_training = potential, function, is_training
        self.weights = WeightTable(potential)
        self.key: Hashable = None

    def __call__(self, *arguments: Any) -> Outputs:
        potential, model = self.potential, self.potential.backend.poll_model(self.is_training)
        addresses = [x.data_ptr() for x in (*self.weights.get_tensors(), potential.offsets)]
        key = model, potential.network.conversion_count, *addresses
        if key != self.key:
            # A capture costs several calls, so inference defers it to the third call.
            direct_call_count = 0 if self.is_training else 2
            function = partial(self._call_with_model, model)
            self.graphed = GraphedFunction(function, potential.device, (), direct_call_count)
            self.key = key
        return self.graphed(*arguments)

    def _call_with_model(self, model: CompiledModel | None, *arguments: Any) -> Outputs:
        with self.potential.backend.pin_model(model):
            return self.function(*arguments)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without the CUDA graphs, which cannot be copied or pickled."""
        return vars(self) | {"key": None, "graphed": None}


class GraphedEvaluator:
    """Evaluates structures sequentially, each with one transfer to and one from the device."""

    def __init__(self, potential: "NeuralPotential") -> None:
        self.potential = potential
        self.verlet_list = VerletList(potential.cutoff, potential.device)
        self.evaluate_graphed = GraphedNetworkFunction(
            potential, self._evaluate_structure, is_training=False
        )
        self.uncertainty: DeviceUncertainty | None = None  # For the latest structure's elements.
        self.width = WIDTH_STEP

    @torch.inference_mode(False)  # The buffers outlive the call, and are then written in place.
    @torch.no_grad()
    def predict_with_uncertainty(
        self, atoms: Atoms, stress: bool
    ) -> tuple[Prediction, np.ndarray | None]:
        """Return the results of `Potential.predict_with_uncertainty`, on the host."""
        potential, device = self.potential, self.verlet_list.device
        if not len(atoms) or potential.device != device:
            return potential.predict_with_uncertainty(atoms, stress)
        potential.check_state(atoms)
        if has_new_atoms := not self.verlet_list.has_same_atoms(atoms):
            potential.check_formula(atoms.numbers)
        edges = self.verlet_list.update_edges(atoms)
        fields: Any = System.from_atoms(atoms, self.verlet_list.volume)
        geometry = torch.from_numpy(np.concatenate(fields, axis=None)).to(device)
        if has_new_atoms:
            calibrated, elements = potential.uncertainty, np.unique(atoms.numbers).tolist()
            self.uncertainty = calibrated.select_elements(elements, device) if calibrated else None
            self._fit_width(int(self._build_table(edges, geometry, WIDTH_STEP)[1]))

        is_complete = False
        while not is_complete:
            (packed,) = self.evaluate_graphed(edges, geometry, self.uncertainty, stress, self.width)
            checks, energy, forces, stresses, uncertainty = packed.to(
                "cpu", copy=True
            ).tensor_split(np.cumsum([2, 1, 3 * len(atoms), 9 * stress]).tolist())
            required_width, min_distance = checks.tolist()
            is_complete = required_width <= self.width
            if not is_complete or self.width > 1.25 * required_width + 2 * WIDTH_STEP:
                self._fit_width(int(required_width))
        if min_distance < MIN_DISTANCE:
            find_pairs(atoms, potential.cutoff)  # Raises the error that names the atoms.
        prediction = Prediction(
            energy, forces.view(-1, 3), stresses.view(1, 3, 3) if stress else None
        )
        return prediction, uncertainty.numpy() if self.uncertainty else None

    def _fit_width(self, required_width: int) -> None:
        self.width = max(1, -(-required_width // WIDTH_STEP)) * WIDTH_STEP

    def _build_table(self, edges: CandidateEdges, geometry: Tensor, width: int) -> tuple:
        positions, dtype = (
            geometry[: 3 * len(edges.numbers)].view(-1, 3),
            self.potential.network.force_scale.dtype,
        )
        return build_neighbor_table(edges, positions, self.potential.cutoff, width, dtype)

    def _evaluate_structure(
        self,
        edges: CandidateEdges,
        geometry: Tensor,
        uncertainty: DeviceUncertainty | None,
        stress: bool,
        width: int,
    ) -> Outputs:
        """Map the flattened fields of a `System` to all results in one vector."""
        graph, required_width, min_distance = self._build_table(edges, geometry, width)
        pos, cell, pbc, *scalars = geometry.split([3 * len(edges.numbers), 9, 3, 1, 1, 1])
        fields = cell.view(1, 3, 3), pbc.bool()[None], *scalars
        batch = SystemBatch(graph, pos.view(-1, 3), torch.zeros_like(edges.numbers), *fields)
        prediction, features = self.potential.predict_with_features(batch, stress)
        results = [required_width, min_distance, *prediction]
        if uncertainty:
            results.append(uncertainty.estimate_errors(edges.numbers, features))
        return [torch.cat([tensor.double().flatten() for tensor in results if tensor is not None])]
