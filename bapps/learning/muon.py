"""Muon (Jordan and others, 2024), with which a small network needs far fewer steps than with Adam.

torch's own takes only matrices, and works in bfloat16, which most CPUs are slow at.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
VARIANCE_DECAY = 0.99
WEIGHT_DECAY = 0.01


class Muon(torch.optim.Optimizer):
    """Moves filters along their orthogonalised momentum, and all other parameters as Adam does."""

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                gradient, state = parameter.grad, self.state[parameter]
                mean = state.setdefault("mean", torch.zeros_like(gradient))
                mean.lerp_(gradient, 1 - MOMENTUM)
                if parameter.ndim == 4:
                    ahead = gradient.lerp(mean, MOMENTUM)
                    move = orthogonalised(ahead.flatten(1)).view_as(parameter)
                    move.add_(parameter, alpha=WEIGHT_DECAY)
                else:
                    squares = state.setdefault("squares", gradient.square())
                    move = mean / (
                        squares.lerp_(gradient.square(), 1 - VARIANCE_DECAY).sqrt() + 1e-8
                    )
                parameter.sub_(move, alpha=group["lr"])


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring a wide matrix's singular values near 1, by Newton-Schulz steps."""
    matrix = matrix / (matrix.norm() + 1e-9)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
