"""The SOAP optimizer (Vyas et al. 2024): Adam in the eigenbasis of Shampoo's preconditioner.

Weight matrices of equal shape are stacked and updated in one batch, to amortize call overhead.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from zoo.backends.cuda_graphs import GraphedFunction, Outputs
from zoo.backends.precision import disable_autocast
from zoo.backends.tensors import (
    flatten_tensors,
    multiply_in_place,
    subtract_in_place,
    unflatten_tensors,
)
from zoo.utils.devices import copy_to_device

MIN_EIGENVALUE = 1e-5  # Relative. Smaller ones are noise, whose directions stay fixed.
EPSILON = 1e-30
GRAM_SHIFT = 1e-13  # It keeps the Cholesky factorization of a singular Gram matrix finite.
SIDES = (("left", 1), ("right", 2))  # With the axis of the stack that each rotates.


def group_parameters(module: nn.Module, weight_decay: float) -> list[dict[str, Any]]:
    """Group matrices by shape. Biases and embeddings get plain Adam, with no decay."""
    embedding_ids = {id(part.weight) for part in module.modules() if isinstance(part, nn.Embedding)}
    by_shape = defaultdict(list)
    for parameter in module.parameters():
        if parameter.requires_grad:
            is_matrix = parameter.ndim >= 2 and id(parameter) not in embedding_ids
            by_shape[tuple(parameter.shape[-2:]) if is_matrix else None].append(parameter)
    return [
        {"params": parameters, "shape": shape, "weight_decay": weight_decay if shape else 0.0}
        for shape, parameters in by_shape.items()
    ]


class SOAP(torch.optim.Optimizer):
    """The SOAP optimizer. On CUDA, a step replays a graph without host synchronization.

    Args:
        groups: The parameter groups from `group_parameters`.
        refresh_every: The number of steps between updates of the eigenbases.
    """

    # A scalar on the device. If it is False, the step changes neither parameters nor moments.
    is_gradient_finite: Tensor | None = None
    graphed_update: GraphedFunction | None = None

    def __init__(
        self,
        groups: list[dict[str, Any]],
        lr: float,
        betas: tuple[float, float] = (0.95, 0.98),
        eps: float = 1e-8,
        refresh_every: int = 10,
    ) -> None:
        super().__init__(groups, dict(lr=lr, betas=betas, eps=eps, refresh_every=refresh_every))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.graphed_update = None  # `load_state_dict` replaces the tensors that it updates.

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        parameters = [parameter for group in self.param_groups for parameter in group["params"]]
        if any(parameter.grad is not None for parameter in parameters):
            with torch.no_grad(), disable_autocast(parameters[0]):
                self._step_groups(parameters)
        return loss

    def _step_groups(self, parameters: list[Tensor]) -> None:
        gradients, coefficients, should_whiten = [], [], []
        states = [
            self.state[group["params"][0]] for group in self.param_groups
        ]  # One for each group.
        for group, state in zip(self.param_groups, states, strict=True):
            parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in group["params"]]
            gradient = flatten_tensors(parts).view(-1, *(group["shape"] or ()))
            if not state:
                state |= {"mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
                if group["shape"]:
                    _initialize_bases(state, gradient)
            step = state["step"] = state.get("step", 0) + 1
            rate, (first_beta, second_beta) = group["lr"], group["betas"]
            step_size = rate * (1 - second_beta**step) ** 0.5 / (1 - first_beta**step)
            gradients.append(gradient)
            coefficients.append(
                [1 - first_beta, 1 - second_beta, step_size, rate * group["weight_decay"]]
            )
            should_whiten.append(step > group["refresh_every"])

        device, dtype = parameters[0].device, parameters[0].dtype
        if self.graphed_update is None:
            tensors = [x for state in states for x in state.values() if isinstance(x, Tensor)]
            self.graphed_update = GraphedFunction(
                self._update_parameters, device, parameters + tensors
            )
        table = copy_to_device(torch.tensor(coefficients, dtype=dtype), device)
        self.graphed_update(gradients, table, self.is_gradient_finite, should_whiten)
        for group, state in zip(self.param_groups, states, strict=True):
            if group["shape"] and state["step"] == group["refresh_every"]:
                _diagonalize_covariances(state)
            elif group["shape"] and state["step"] % group["refresh_every"] == 0:
                _refresh_bases(state)

    def _update_parameters(
        self,
        gradients: list[Tensor],
        coefficients: Tensor,
        is_finite: Tensor | None,
        should_whiten: list[bool],
    ) -> Outputs:
        """Update the parameters and the moments in place, and return each group's update.

        Args:
            coefficients: [groups, 4] the weights of the new first and second moments, the step
                size, and the relative weight decay.
        """
        if is_finite is not None:
            gradients = [torch.where(is_finite, gradient, 0.0) for gradient in gradients]
            coefficients = coefficients * is_finite
        updates = []
        for index, (group, gradient) in enumerate(zip(self.param_groups, gradients, strict=True)):
            parameters, state = group["params"], self.state[group["params"][0]]
            first_weight, second_weight, step_size, decay = coefficients[index]
            if group["shape"]:
                gradient = state["left"].mT @ gradient @ state["right"]
            state["mean"].lerp_(gradient, first_weight)
            state["square"].lerp_(gradient * gradient, second_weight)
            update = state["mean"] / state["square"].sqrt().add_(group["eps"])
            if group["shape"]:
                update = state["left"] @ update @ state["right"].mT
                _update_covariances(state, gradient, second_weight, should_whiten[index])
            multiply_in_place(parameters, 1 - decay)
            updates.append(update.mul_(step_size).flatten())
            subtract_in_place(parameters, unflatten_tensors(updates[-1], parameters))
        return updates


def _initialize_bases(state: dict[str, Any], gradient: Tensor) -> None:
    """Initialize the bases to the identity: one gradient's eigenvectors are mostly noise."""
    for side, axis in SIDES:
        identity = torch.eye(gradient.shape[axis]).to(gradient).repeat(len(gradient), 1, 1)
        state[side], state[f"{side}_covariance"] = identity, identity * 0


def _update_covariances(
    state: dict[str, Any], rotated: Tensor, weight: Tensor, should_whiten: bool
) -> None:
    """Update the covariances, which are kept in the current bases."""
    for side, axis in SIDES:
        rows = rotated
        if (
            should_whiten
        ):  # Otherwise the other side's top eigenvectors determine this side's basis.
            variances = state["square"].mean(axis, keepdim=True)
            rows = (
                rows * (variances / (variances.mean((1, 2), keepdim=True) + EPSILON) + 1e-4).rsqrt()
            )
        rows = rows.movedim(axis, 1)
        state[f"{side}_covariance"].lerp_(rows @ rows.mT, weight)


def _change_basis(state: dict[str, Any], side: str, axis: int, basis: Tensor) -> None:
    """Transform the first moment and the covariance to a new basis."""
    change, covariance = state[side].mT @ basis, state[f"{side}_covariance"]
    state[side].copy_(basis)
    covariance.copy_(change.mT @ covariance @ change)
    state["mean"].copy_(change.mT @ state["mean"] if axis == 1 else state["mean"] @ change)


def _diagonalize_covariances(state: dict[str, Any]) -> None:
    """Replace the identity bases by the exact eigenbases."""
    eigenvalues = []
    for side, axis in SIDES:
        values, vectors = torch.linalg.eigh(state[f"{side}_covariance"].double())
        _change_basis(state, side, axis, vectors.flip(2).to(state["mean"]))
        eigenvalues.append(
            values.flip(1).maximum(values[:, -1:] * MIN_EIGENVALUE).to(state["mean"])
        )
    left, right = eigenvalues
    # The previous second moments would spread the largest variances over all other directions.
    state["square"].copy_(
        left[:, :, None] * (right / (right.sum(1, keepdim=True) + EPSILON))[:, None]
    )


def orthonormalize_columns(matrices: Tensor) -> Tensor:
    """Return the Q of a QR decomposition of [matrices, size, size], by shifted Cholesky QR.

    On a GPU, `torch.linalg.qr` loops over the matrices, and this is one batched call for all.
    """
    columns = matrices.double()
    for _ in range(3):  # Three passes suffice up to a condition number of about 1e13.
        columns = columns / torch.linalg.vector_norm(columns, dim=1, keepdim=True)
        gram = columns.mT @ columns
        gram.diagonal(dim1=1, dim2=2).add_(GRAM_SHIFT)
        factor = torch.linalg.cholesky_ex(gram).L.mT
        columns = torch.linalg.solve_triangular(factor, columns, upper=True, left=False)
    return columns.to(matrices.dtype)


def _refresh_bases(state: dict[str, Any]) -> None:
    """Update the eigenbases in `state` by one step of orthogonal iteration."""
    for side, axis in SIDES:
        basis, covariance = state[side], state[f"{side}_covariance"]
        values = covariance.diagonal(dim1=1, dim2=2)[:, None]
        image = (
            basis @ covariance + (values.mean(2, keepdim=True) * MIN_EIGENVALUE + EPSILON) * basis
        )
        order = values.argsort(descending=True)
        image = image.take_along_dim(order, 2)
        rotated = torch.linalg.qr(image).Q if image.is_cpu else orthonormalize_columns(image)
        _change_basis(state, side, axis, rotated)
        state["square"].copy_(state["square"].take_along_dim(order.movedim(2, axis), axis))
