"""HERBS's structures, assembled from its parts. B: batch, S: tokens, N: classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, cast

import torch
from torch import Tensor, nn

from fgvc_lightning.backbones.casts import cast_weights, lend
from fgvc_lightning.backbones.tokens import RandomScores, fixed_scores
from fgvc_lightning.backbones.tracing import StageShape
from fgvc_lightning.methods.herbs.folding import Computed, Deferred, DeferredSum
from fgvc_lightning.methods.herbs.functional import (
    Selector,
    selected_counts,
    token_confidence,
)
from fgvc_lightning.methods.herbs.layers import (
    Combiner,
    Projection,
    Shortcut,
    TokenClassifier,
)
from fgvc_lightning.methods.herbs.resampling import Resampler, Resampling, resampler

StructureName = Literal[
    "full",
    "paths",
    "four_classifiers",
    "eight_classifiers",
    "suppression",
    "refinement",
]
# The tokens of the top-down and of the bottom-up path, by stage.
_Paths = tuple[Mapping[int, Computed | DeferredSum], Mapping[int, Computed | Deferred]]
ALL, NONE, LAST = slice(None), slice(0), slice(-1, None)


@dataclass(frozen=True)
class Structure:
    """Which parts a model has.

    Attributes:
        paths: Fuse the stages top-down and then bottom-up. Without the paths, each
            classifier reads its own stage's projection.
        teachers: Stages with a classifier on the bottom-up path.
        students: Stages with a classifier on the top-down path.
        refine: Students learn from their teachers, not from the labels.
        suppress: Select the teachers' best tokens, combine them, suppress the rest.
    """

    paths: bool
    teachers: slice
    students: slice
    refine: bool = False
    suppress: bool = False


STRUCTURES = {
    "full": Structure(True, ALL, ALL, refine=True, suppress=True),
    "paths": Structure(True, LAST, NONE),  # Fig. 4b
    "four_classifiers": Structure(True, ALL, NONE),  # Fig. 4c
    "eight_classifiers": Structure(True, ALL, ALL),  # Fig. 4d
    "suppression": Structure(False, LAST, NONE, suppress=True),  # Fig. 3a
    "refinement": Structure(False, LAST, slice(-2, -1), refine=True),  # Fig. 3b
}


class Output(NamedTuple):
    """Everything by stage index."""

    teachers: dict[int, Tensor]  # (B, S, N) class maps
    students: dict[int, Tensor]  # (B, S, N) class maps
    selected: dict[int, Tensor]  # (B, K) positions, best first
    combined: Tensor | None  # (B, N)


class HERBSHead(nn.Module):
    """Maps the backbone's stages to every classifier's output."""

    def __init__(
        self,
        shapes: list[StageShape],
        num_classes: int,
        *,
        structure: Structure,
        width: int,
        resampling: Resampling,
        selector: Selector,
        shortcut: bool = False,
    ) -> None:
        super().__init__()
        self.structure, self.selector = structure, selector
        stages = range(len(shapes))
        teachers, students = stages[structure.teachers], stages[structure.students]
        self.stages = list(stages if structure.paths else [*students, *teachers])
        self.top_down = _by_stage(
            {i: Projection(shapes[i].channels, width) for i in self.stages}
        )
        if structure.paths:
            steps = list(pairwise(shapes))
            self.upsample = nn.ModuleList(resampler(b, a, resampling) for a, b in steps)
            self.bottom_up = nn.ModuleList(Projection(width, width) for _ in stages)
            self.downsample = nn.ModuleList(
                resampler(a, b, resampling) for a, b in steps
            )
        self.teachers = _by_stage(
            {i: TokenClassifier(width, num_classes) for i in teachers}
        )
        self.students = _by_stage(
            {i: TokenClassifier(width, num_classes) for i in students}
        )
        self.counts: dict[int, int] = {}
        if structure.suppress:
            counts = selected_counts([shapes[i].tokens for i in teachers])
            self.counts = dict(zip(teachers, counts, strict=True))
            self.combiner = Combiner(sum(counts), width, num_classes)
        self.shortcut = Shortcut(shapes, num_classes) if shortcut else None
        if selector == "random":
            self.register_buffer("fixed_noise", fixed_scores(shapes[0].tokens))
            self.random_scores = RandomScores()

    def start_quickly(self) -> None:
        for module in self.modules():
            if isinstance(module, TokenClassifier):
                module.start_as_background()
            elif isinstance(module, Combiner):
                module.start_as_average()

    @torch.no_grad()
    def start_from(self, probe: nn.Linear) -> None:
        """Give the shortcut this probe, which the classifiers then only correct."""
        assert self.shortcut is not None
        self.shortcut.layer.load_state_dict(probe.state_dict())
        for layer in self.class_layers():
            layer.weight *= 0.1

    def class_layers(self) -> list[nn.Linear]:
        """The last layer of each classifier."""
        kinds = TokenClassifier | Combiner
        return [each.output for each in self.modules() if isinstance(each, kinds)]

    def forward(self, stages: list[Tensor]) -> Output:
        layers = (layer for layer in self.modules() if isinstance(layer, nn.Linear))
        with lend(cast_weights(layers, stages[0])):
            return self._classify(stages)

    def _classify(self, stages: list[Tensor]) -> Output:
        down, up = (self._fuse if self.structure.paths else self._project)(stages)
        students = {int(i): layer(down[int(i)]) for i, layer in self.students.items()}
        teachers = {int(i): layer(up[int(i)]) for i, layer in self.teachers.items()}
        guess: Tensor | float = 0.0
        if self.shortcut is not None:
            guess, maps = self.shortcut(stages[-1])
            students = {i: own + maps[i] for i, own in students.items()}
            teachers = {i: own + maps[i] for i, own in teachers.items()}
        if not self.structure.suppress:
            return Output(teachers, students, {}, None)
        selected = {i: self._select(teachers[i], k) for i, k in self.counts.items()}
        tokens = torch.cat([up[i].at(selected[i]) for i in selected], 1)
        return Output(teachers, students, selected, self.combiner(tokens) + guess)

    def _project(self, stages: list[Tensor]) -> _Paths:
        own = {i: Computed(self.top_down[str(i)](stages[i])) for i in self.stages}
        return own, own

    def _fuse(self, stages: list[Tensor]) -> _Paths:
        """Both paths. The first stage is never computed, only read."""
        later = self.stages[1:]
        down = {i: self.top_down[str(i)](stages[i]) for i in later}
        for i in reversed(later[:-1]):
            down[i] = down[i] + self.upsample[i](down[i + 1])
        own = cast(Projection, self.top_down["0"]).deferred(Computed(stages[0]))
        first_down = DeferredSum(own, cast(Resampler, self.upsample[0]), down[1])

        first_up = cast(Projection, self.bottom_up[0]).deferred(first_down)
        up = {i: self.bottom_up[i](down[i]) for i in later}
        downsample = cast(Resampler, self.downsample[0])
        up[1] = up[1] + downsample.after(first_up.last, first_up.features)
        for i in later[1:]:
            up[i] = up[i] + self.downsample[i - 1](up[i - 1])
        return (
            {0: first_down} | {i: Computed(down[i]) for i in later},
            {0: first_up} | {i: Computed(up[i]) for i in later},
        )

    def _select(self, class_maps: Tensor, count: int) -> Tensor:
        batch, tokens, _ = class_maps.shape
        if self.selector == "random":
            fixed = self.get_buffer("fixed_noise")[:tokens]
            score = self.random_scores(fixed, batch, training=self.training)
        else:
            score = token_confidence(class_maps.detach(), selector=self.selector)
        return score.topk(count).indices


def _by_stage(modules: dict[int, nn.Module]) -> nn.ModuleDict:
    return nn.ModuleDict({str(stage): module for stage, module in modules.items()})
