"""First-order expansion of energies and forces in the force field parameters."""

from collections.abc import Mapping

import torch
from torch import Tensor


class Linearization:
    """Outputs with unchanged values and first derivatives, as one product with the `parameters`.

    The outputs must be computed from `replicas`. Each system has a separate replica of the
    parameters, so one backward pass gives the gradients of all systems.
    """

    def __init__(self, parameters: Mapping[str, Tensor], system_count: int) -> None:
        self.replicas = {
            name: values.detach().repeat(system_count, 1).requires_grad_()
            for name, values in parameters.items()
        }
        # [parameters] zeros, with the identity as their Jacobian.
        self.deltas = torch.cat([values - values.detach() for values in parameters.values()])

    def _compute_jacobian(self, outputs: Tensor) -> Tensor:
        """Return the Jacobian [systems, parameters] of `outputs`, at most one value per system."""
        gradients = torch.autograd.grad(
            outputs.sum(), list(self.replicas.values()), retain_graph=True, materialize_grads=True
        )
        return torch.cat(gradients, 1)

    def linearize_energies(self, energies: Tensor) -> Tensor:
        return energies.detach() + self._compute_jacobian(energies) @ self.deltas

    def linearize_forces(self, forces: Tensor, system_index: Tensor) -> Tensor:
        """Linearize `forces` [atoms, 3], with one component of every system per backward pass."""
        starts = torch.searchsorted(system_index, system_index)
        local_index = torch.arange(len(starts), device=starts.device) - starts
        jacobian = self.deltas.new_zeros(*forces.shape, len(self.deltas))
        for index in range(int(local_index.max()) + 1):
            atoms = (local_index == index).nonzero()[:, 0]
            for axis in range(3):
                gradients = self._compute_jacobian(forces[atoms, axis])
                jacobian[atoms, axis] = gradients[system_index[atoms]]
        return forces.detach() + jacobian @ self.deltas
