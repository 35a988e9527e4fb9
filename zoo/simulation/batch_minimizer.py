"""Batched L-BFGS, with a separate Hessian approximation and step size for each system."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

HISTORY_SIZE = 12
INITIAL_HESSIAN = 70.0  # eV/Å², about the force constant of a bond
MAX_STEP_NORM = 0.3  # Å, over all atoms of a system


def minimize_batch(
    compute_energies: Callable[[Tensor], Tensor],
    initial_positions: Tensor,
    system_index: Tensor,
    fmax: float,
    max_steps: int,
) -> Tensor:
    """Return the minimized positions [atoms, 3] in Å.

    Args:
        compute_energies: Maps positions [atoms, 3] to energies [systems] in eV.
        system_index: [atoms] in ascending order.
        fmax: The convergence threshold on every force component, in eV/Å.
    """

    def evaluate_objective(positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the energy of each atom's system [atoms], and the gradient [3, atoms]."""
        with torch.enable_grad():
            energy = compute_energies(variable := positions.detach().requires_grad_())
            return energy.detach()[system_index], torch.autograd.grad(energy.sum(), variable)[0].T

    def compute_system_dot_products(a: Tensor, b: Tensor) -> Tensor:
        """Return the dot products of `a` and `b` [3, atoms] per system, broadcast to [atoms]."""
        products = a.new_zeros(system_count).index_add_(0, system_index, (a * b).sum(0))
        return products.index_select(0, system_index)

    system_count, positions = int(system_index[-1]) + 1, initial_positions.T.contiguous()
    energy, gradient = evaluate_objective(initial_positions)
    history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=HISTORY_SIZE)
    inverse_hessian = torch.full_like(energy, 1 / INITIAL_HESSIAN)
    step_size = torch.ones_like(energy)
    for _ in range(max_steps):
        if gradient.abs().max() < fmax:
            break
        # The two-loop recursion.
        direction, alphas = gradient.clone(), []
        for step, gradient_change, rho in reversed(history):
            alphas.append(rho * compute_system_dot_products(step, direction))
            direction.addcmul_(gradient_change, alphas[-1], value=-1)
        direction *= inverse_hessian
        for step, gradient_change, rho in history:
            direction.addcmul_(
                step, alphas.pop() - rho * compute_system_dot_products(gradient_change, direction)
            )
        norm = compute_system_dot_products(direction, direction).sqrt()
        step = -direction * step_size * (MAX_STEP_NORM / norm).clamp(max=1)

        new_energy, new_gradient = evaluate_objective((positions + step).T)
        gradient_change = (new_gradient - gradient).nan_to_num(0, 0, 0)
        curvature = compute_system_dot_products(step, gradient_change)
        is_convex, is_accepted = curvature > 1e-20, new_energy <= energy + 1e-12
        history.append((step, gradient_change, torch.where(is_convex, 1 / curvature, 0)))
        inverse_hessian = torch.where(
            is_convex,
            curvature / compute_system_dot_products(gradient_change, gradient_change),
            inverse_hessian,
        )
        step_size = torch.where(is_accepted, (2 * step_size).clamp(max=1), step_size / 3)
        positions = positions + step * is_accepted
        energy = new_energy.where(is_accepted, energy)
        gradient = new_gradient.where(is_accepted, gradient)
    return positions.T.contiguous()
