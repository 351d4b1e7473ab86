"""Learns a backbone's layout from one forward pass."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn


class StageShape(NamedTuple):
    height: int
    width: int
    channels: int

    @property
    def tokens(self) -> int:
        return self.height * self.width


class Layout(NamedTuple):
    shapes: list[StageShape]
    unused_parameters: set[str]
    activation_bytes: int  # Kept for the backward pass, for one photo in float32.

    def stored(self) -> list[Any]:
        """As plain values, for a checkpoint."""
        shapes, unused, size = self
        return [list(map(list, shapes)), sorted(unused), size]

    @classmethod
    def from_stored(cls, stored: list[Any]) -> Self:
        shapes, unused, size = stored
        return cls([StageShape(*shape) for shape in shapes], set(unused), size)


# By `Backbone.key`. Finding one takes a real forward pass.
layouts: dict[tuple[str, int, int, int], Layout] = {}


def trace(
    model: nn.Module, grids: Callable[[Tensor], list[Tensor]], image_size: int
) -> Layout:
    """Send a blank image through `grids`, which runs `model`."""
    saved: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        saved[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    model.eval()
    blank = torch.zeros(1, image_size, image_size, 3).permute(0, 3, 1, 2)
    counting = torch.autograd.graph.saved_tensors_hooks(count, lambda kept: kept)
    with torch.enable_grad(), torch.random.fork_rng(devices=[]), counting:
        outputs = grids(blank)
    used = _leaves(outputs)
    weights = {value.data_ptr() for value in used}
    return Layout(
        [StageShape(h, w, c) for _, c, h, w in (grid.shape for grid in outputs)],
        {key for key, value in model.named_parameters() if value not in used},
        sum(size for at, size in saved.items() if at not in weights),
    )


def _leaves(outputs: list[Tensor]) -> set[Tensor]:
    """The parameters that `outputs` were computed from."""
    pending, seen = [output.grad_fn for output in outputs], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending.extend(source for source, _ in node.next_functions)
    return {node.variable for node in seen if hasattr(node, "variable")}
