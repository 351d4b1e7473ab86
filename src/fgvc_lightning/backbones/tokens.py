"""Picking tokens from a stage. B: batch, S: tokens, C: channels."""

import torch
from torch import Tensor


def take_tokens(tokens: Tensor, positions: Tensor) -> Tensor:
    """Pick `(B, K)` positions from `(B, S, C)` tokens."""
    # Whole rows by one index are far cheaper than `gather`, above all backwards.
    batch, count, channels = tokens.shape
    rows = positions + count * torch.arange(batch, device=tokens.device)[:, None]
    picked = tokens.flatten(0, 1).index_select(0, rows.flatten())
    return picked.view(batch, positions.shape[1], channels)


def position_mask(positions: Tensor, count: int) -> Tensor:
    """A `(B, count)` mask that is true at `(B, K)` positions."""
    empty = positions.new_zeros((positions.shape[0], count), dtype=torch.bool)
    return empty.scatter(1, positions, True)


def fixed_scores(tokens: int) -> Tensor:
    """`(S,)` scores for a control to be scored with. The layers start as without it."""
    with torch.random.fork_rng(devices=[]):
        return torch.rand(tokens)


class RandomScores:
    """A control's scores. Its own generator leaves dropout as it is in other cells."""

    def __init__(self) -> None:
        self._seed: int | None = None

    def __call__(self, fixed: Tensor, batch: int, *, training: bool) -> Tensor:
        """`(B, S)` scores: fresh in training, and the `(S,)` fixed ones to score."""
        if not training:
            return fixed.expand(batch, -1)
        if self._seed != torch.initial_seed():  # Each epoch has its own.
            self._seed = torch.initial_seed()
            self._generator = torch.Generator().manual_seed(self._seed ^ len(fixed))
        return torch.rand(batch, len(fixed), generator=self._generator).to(fixed.device)


def class_map(class_maps: Tensor, classes: Tensor) -> Tensor:
    """From `(B, S, N)` maps, the `(B, S)` map of each photo's class in `(B,)`."""
    # `take_along_dim` would fix the batch size of an ONNX export.
    index = classes[:, None, None].expand(-1, class_maps.shape[1], 1)
    return class_maps.gather(-1, index).squeeze(-1)
