"""SFI-Net as a LightningModule: its settings, losses and maps."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, Literal, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fgvc_lightning.backbones.tokens import class_map, position_mask
from fgvc_lightning.errors import require
from fgvc_lightning.methods.sfinet.functional import kept_count
from fgvc_lightning.methods.sfinet.network import (
    FeatureFilter,
    FilterSettings,
    PrintedReconstitution,
    Reconstitution,
    SFINetHead,
)
from fgvc_lightning.training.classifier import Classifier
from fgvc_lightning.training.scores import OUTPUT


class SFINet(Classifier):
    """SFI-Net, trained with Eq. (14). The defaults are the paper's.

    Args:
        k: Competing classes in the ambiguity filter (Table 3). By default 4, or all
            the classes if there are fewer.
        beta_high: β_h, the weight of the likeliest class (Table 4).
        beta_low: β_l, the weight of the k-th likeliest class (Table 4).
        gamma1: γ1, the share of tokens that the ambiguity filter drops (Table 5).
        gamma2: γ2, the share that both filters drop together (Table 5).
        noise_score: How the noise filter ranks tokens: by their mean over classes as
            in the paper, by their best class, or at random as a control.
        use_noise_filter: If false, only the ambiguity filter drops tokens (Table 2).
        use_sir: If false, predict from the stages' own classifiers (Table 2).
        width: Channels of the SIR module.
        heads: Attention heads in the SIR module.
        gcn_depth: Graph layers in the SIR module (Table 6).
        xi: ξ, the weight of the filter loss.
        as_printed: Follow the equations exactly, without our residual paths, norm,
            stage weights and added logits.
        sum_stages: Without SIR, predict from the sum of all stages' logits. Every
            preset uses the last stage's alone, as the model with SIR does.
    """

    capped_defaults: ClassVar[dict[str, int]] = {"k": 4}
    head: SFINetHead

    def __init__(
        self,
        num_classes: int,
        k: int | None = None,
        beta_high: float = 1.1,
        beta_low: float = 0.95,
        gamma1: float = 0.1,
        gamma2: float = 0.2,
        noise_score: Literal["mean", "max", "random"] = "mean",
        use_noise_filter: bool = True,
        use_sir: bool = True,
        width: int = 256,
        heads: int = 4,
        gcn_depth: int = 1,
        xi: float = 3.0,
        as_printed: bool = False,
        sum_stages: bool = True,
        **kwargs: Any,
    ) -> None:
        k = min(self.capped_defaults["k"], num_classes) if k is None else k
        dropped = gamma2 if use_noise_filter else gamma1
        settings = FilterSettings(
            k, beta_high, beta_low, gamma1, dropped, noise_score, as_printed
        )
        _check_filters(settings, num_classes)
        if as_printed and not use_noise_filter:  # Zeroed tokens then stay.
            settings = replace(settings, gamma2=(dropped := 0.0))
        require(
            0 < heads <= width and width % heads == 0,
            f"model.heads ({heads}) must divide model.width ({width})",
        )
        require(gcn_depth >= 0, f"model.gcn_depth must be at least 0, got {gcn_depth}")
        require(0 <= xi < math.inf, f"model.xi must be at least 0, got {xi}")
        super().__init__(num_classes, **kwargs)

        shapes = self.backbone.shapes
        filters = [FeatureFilter(shape, num_classes, settings) for shape in shapes]
        self.head = SFINetHead(filters, None, sum_stages=sum_stages)
        self.loss_weights = {"filter": xi}
        if use_sir:
            self.loss_weights["classification"] = 1.0
            self.head.sir = (PrintedReconstitution if as_printed else Reconstitution)(
                [shape.channels for shape in shapes],
                [kept_count(shape.tokens, dropped) for shape in shapes],
                num_classes,
                width=width,
                heads=heads,
                depth=gcn_depth,
            )

    def start_from(self, probes: list[nn.Linear]) -> None:
        for layer, probe in zip(self.head.filters, probes, strict=True):
            cast(FeatureFilter, layer).classifier.load_state_dict(probe.state_dict())

    def boosted_parameters(self) -> Iterable[nn.Parameter]:
        # At the class layers' rate the SIR module costs accuracy.
        return self.head.filters.parameters()

    def head_logits(self, stages: list[Tensor]) -> dict[str, Tensor]:
        output = self.head(stages)
        by_stage = enumerate(output.stage_logits, start=1)
        return {
            OUTPUT: output.logits,
            **{f"stage{i}": logits for i, logits in by_stage},
        }

    def loss_terms(self, stages: list[Tensor], labels: Tensor) -> dict[str, Tensor]:
        output = self.head(stages)
        by_stage = [F.cross_entropy(z.float(), labels) for z in output.stage_logits]
        terms = {"filter": torch.stack(by_stage).sum()}  # Eq. (7)
        if self.head.sir is not None:
            terms["classification"] = F.cross_entropy(output.logits.float(), labels)
        return terms

    def maps(self, stages: list[Tensor]) -> dict[str, dict[int, Tensor]]:
        predicted = self.head(stages).logits.argmax(-1)
        maps: dict[str, dict[int, Tensor]] = defaultdict(dict)
        for index, tokens in enumerate(stages):
            layer = cast(FeatureFilter, self.head.filters[index])
            class_maps, selection = layer.classifier(tokens), layer.select(tokens)
            maps["class_map"][index] = class_map(class_maps, predicted)
            rivals = class_maps.mean(1).topk(min(3, layer.settings.k)).indices
            for rank, classes in enumerate(rivals.T, start=1):
                maps[f"rival_{rank}"][index] = class_map(class_maps, classes)
                maps[f"rival_{rank}_class"][index] = classes
            kept = position_mask(selection.kept, tokens.shape[1])
            maps["ambiguity"][index] = selection.ambiguity
            maps["dropped_as_ambiguous"][index] = selection.ambiguous
            maps["dropped_as_noise"][index] = ~kept & ~selection.ambiguous
        return dict(maps)


def _check_filters(settings: FilterSettings, num_classes: int) -> None:
    require(
        1 <= settings.k <= num_classes,
        f"model.k must be from 1 to the {num_classes} classes, got {settings.k}",
    )
    require(
        0 <= settings.beta_low <= settings.beta_high < math.inf,
        f"model.beta_low ({settings.beta_low}) must be from 0 to "
        f"model.beta_high ({settings.beta_high})",
    )
    for name, gamma in (("gamma1", settings.gamma1), ("gamma2", settings.gamma2)):
        require(0 <= gamma < 1, f"model.{name} must be from 0 to under 1, got {gamma}")
    require(
        settings.gamma1 <= settings.gamma2,
        f"model.gamma1 ({settings.gamma1}) may not exceed model.gamma2 "
        f"({settings.gamma2}), which counts the ambiguous tokens too",
    )
