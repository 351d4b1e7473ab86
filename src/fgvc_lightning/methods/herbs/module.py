"""HERBS as a LightningModule: its settings, losses, measures and maps."""

import math
from collections.abc import Iterable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fgvc_lightning.backbones.tokens import class_map, position_mask
from fgvc_lightning.errors import require
from fgvc_lightning.methods.herbs import loss
from fgvc_lightning.methods.herbs.functional import Selector, join_heads
from fgvc_lightning.methods.herbs.network import (
    STRUCTURES,
    HERBSHead,
    Output,
    StructureName,
)
from fgvc_lightning.methods.herbs.resampling import Interpolation, Resampling
from fgvc_lightning.training.classifier import Classifier
from fgvc_lightning.training.scores import OUTPUT


class HERBS(Classifier):
    """HERBS. The defaults are the paper's, or where it is silent the released code's.

    Args:
        structure: All of HERBS, or one of the parts in Figs. 3 and 4.
        width: Channels of both paths and every classifier.
        resampling: How tokens pass between stages: by a learnt map, as in the
            released code, or by bilinear interpolation.
        selector: Rank tokens by their highest probability (the paper), by that of the
            stage's predicted class (the released code), or at random as a control.
        output: Predict from the sum of the heads' logits (the paper), or of their
            softmaxes (the released code).
        quick_start: Start every token as background and the combiner as an average,
            not at random as the released code does. It helps short runs.
        boosted: Whether `head_lr_factor` applies to the whole head, or only to each
            classifier's last layer, which bears a far higher rate than the rest.
        lambda_m: λ_m, the weight of the merged loss.
        lambda_d: λ_d, the weight of the dropped loss.
        lambda_l: λ_l, the weight of the layer loss. Without a combiner that is the only
            loss on the labels, and its weight is 1.
        lambda_r: λ_r, the weight of the refinement loss.
        dropped_loss: Push dropped tokens' tanh to −1, or their softmax to uniform.
        temperature: The refinement's first temperature.
        temperature_period: Share of the run after which the temperature halves.
            The default is every 10 of 80 epochs.
    """

    head: HERBSHead

    def __init__(
        self,
        num_classes: int,
        structure: StructureName = "full",
        width: int = 1536,
        resampling: Resampling = "learned",
        selector: Selector = "highest_class",
        output: Literal["logit_sum", "softmax_sum"] = "logit_sum",
        quick_start: bool = False,
        lambda_m: float = 1.0,
        lambda_d: float = 5.0,
        lambda_l: float = 0.3,
        lambda_r: float = 1.0,
        dropped_loss: Literal["tanh", "softmax"] = "tanh",
        temperature: float = 64.0,
        temperature_period: float = 0.125,
        boosted: Literal["head", "class_layers"] = "head",
        **kwargs: Any,
    ) -> None:
        lambdas = {"m": lambda_m, "d": lambda_d, "l": lambda_l, "r": lambda_r}
        for key, value in lambdas.items():
            require(
                0 <= value < math.inf,
                f"model.lambda_{key} must be 0 or more, got {value}",
            )
        require(
            0 < temperature < math.inf,
            f"model.temperature must be above 0, got {temperature}",
        )
        require(
            0.05 <= temperature_period <= 1,
            f"model.temperature_period must be 0.05 to 1, got {temperature_period}",
        )
        require(width >= 4, f"model.width must be at least 4, got {width}")
        super().__init__(num_classes, **kwargs)

        parts = STRUCTURES[structure]
        self.head = HERBSHead(
            self.backbone.shapes,
            num_classes,
            structure=parts,
            width=width,
            resampling=resampling,
            selector=selector,
            shortcut=self.options.probe,
        )
        if quick_start:
            self.head.start_quickly()
        self.output, self.dropped_variant = output, dropped_loss
        self.boosted = boosted
        self.first_temperature = self.temperature = temperature
        self.temperature_period = temperature_period
        self.loss_weights = {"layer": 1.0}
        if parts.suppress:
            self.loss_weights = {
                "layer": lambda_l,
                "merged": lambda_m,
                "dropped": lambda_d,
            }
        if parts.refine:
            self.loss_weights["refinement"] = lambda_r

    def start_from(self, probes: list[nn.Linear]) -> None:
        self.head.start_from(probes[-1])

    def boosted_parameters(self) -> Iterable[nn.Parameter]:
        layers = [self.head] if self.boosted == "head" else self.head.class_layers()
        return (parameter for layer in layers for parameter in layer.parameters())

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self.temperature = loss.decayed_temperature(
            self.first_temperature,
            progress=self.global_step / self.trainer.estimated_stepping_batches,
            period=self.temperature_period,
        )

    def head_logits(self, stages: list[Tensor]) -> dict[str, Tensor]:
        return self._heads(self.head(stages))

    def loss_terms(self, stages: list[Tensor], labels: Tensor) -> dict[str, Tensor]:
        output, parts = self.head(stages), self.head.structure
        supervised = [*output.teachers.values()]
        if not parts.refine:
            supervised += output.students.values()
        terms = {"layer": _total(loss.layer_loss(maps, labels) for maps in supervised)}
        if parts.suppress:
            terms["merged"] = F.cross_entropy(output.combined, labels)
            terms["dropped"] = _total(
                loss.dropped_loss(
                    output.teachers[i], selected, variant=self.dropped_variant
                )
                for i, selected in output.selected.items()
            )
        if parts.refine:
            shapes = self.backbone.shapes
            # In Fig. 3b the student is a stage earlier, and its grid may be finer.
            terms["refinement"] = _total(
                loss.refinement_loss(
                    Interpolation(shapes[s], shapes[t])(output.students[s]),
                    output.teachers[t],
                    temperature=self.temperature,
                )
                for s, t in zip(output.students, output.teachers, strict=True)
            )
        return terms

    def own_metrics(self, correct: dict[str, Tensor]) -> dict[str, float]:
        if "top_down" not in correct:
            return {}
        false_true = ~correct["top_down"] & correct["bottom_up"]
        return {"false_true_rate": float(false_true.double().mean())}

    def maps(self, stages: list[Tensor]) -> dict[str, dict[int, Tensor]]:
        output = self.head(stages)
        predicted = self._heads(output)[OUTPUT].argmax(-1)
        maps = {
            "class_map": {
                i: class_map(m, predicted) for i, m in output.teachers.items()
            },
            "top_down_class_map": {
                i: class_map(m, predicted) for i, m in output.students.items()
            },
            "selected": {
                i: position_mask(selected, stages[i].shape[1])
                for i, selected in output.selected.items()
            },
        }
        return {name: by_stage for name, by_stage in maps.items() if by_stage}

    def _heads(self, output: Output) -> dict[str, Tensor]:
        heads = {} if output.combined is None else {"combiner": output.combined}
        joined = {}
        for path, class_maps in (
            ("top_down", output.students),
            ("bottom_up", output.teachers),
        ):
            logits = {f"{path}{i + 1}": maps.mean(1) for i, maps in class_maps.items()}
            heads.update(logits)
            if logits:
                joined[path] = join_heads([*logits.values()], output=self.output)
        prediction = join_heads([*heads.values()], output=self.output)
        return {OUTPUT: prediction, **joined, **heads}


def _total(terms: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(terms)).sum()
