"""Writes a checkpoint as one ONNX file, and keeps it only if it agrees with torch."""

import json
import logging
import os
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fgvc_lightning import __version__
from fgvc_lightning.errors import require
from fgvc_lightning.files import replacing
from fgvc_lightning.inference.predict import Predictor
from fgvc_lightning.training.answers import one_pass
from fgvc_lightning.training.classifier import Classifier
from fgvc_lightning.training.scores import OUTPUT

INPUT, OUTPUTS = "images", ["probabilities", "logits", "familiarity"]
OWNER = "export"
OPSET = 18
TOLERANCE = 1e-3
MAX_BYTES = 1_900_000_000  # One ONNX file holds 2 GiB.


class _Exported(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        found = one_pass(self.model, images)
        logits = found.heads[OUTPUT] / self.model.calibration
        extra = [found.familiarity] if "familiarity" in self.model.record else []
        return logits.softmax(-1), logits, *extra


def export_onnx(checkpoint: str | Path, out: str | Path) -> float:
    """Write the model, with its class names and preprocessing, for any batch size.

    The graph takes uint8 `(B, 3, H, W)` crops. Resizing stays outside it, because
    onnxruntime's differs enough from torch's to change which tokens are selected.

    Returns the largest difference from torch that onnxruntime showed in a probability.
    """
    require(Path(out).suffix.lower() == ".onnx", f"{out} must end in .onnx")
    require(
        all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))),
        "exporting needs more packages: pip install 'fgvc-lightning[onnx]'",
    )
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    predictor = Predictor(checkpoint, device="cpu", precision="32")
    model = _Exported(predictor.model).eval().requires_grad_(False)
    size = sum(tensor.nbytes for tensor in model.state_dict().values())
    require(
        size <= MAX_BYTES,
        f"{checkpoint} has {size / 1e9:.1f} GB of weights; one ONNX file holds "
        f"{MAX_BYTES / 1e9} GB",
    )
    images = _probes(predictor.preprocessing["image_size"])
    predictor.probabilities(images[:1])  # Refuses weights that diverged.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # All are for torch's developers.
        program = torch.onnx.export(
            model,
            (images[:2],),
            input_names=[INPUT],
            output_names=OUTPUTS[: 2 if predictor.threshold is None else 3],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            verbose=False,
            dynamo=True,
        )
    assert program is not None
    # Each node would carry a stack trace, with this machine's paths.
    ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props.update(_metadata(predictor))
    with replacing(Path(out), OWNER) as partial:
        program.save(partial, external_data=False)
        return _compare(model, partial, images)


def _metadata(predictor: Predictor) -> dict[str, str]:
    steps = (
        "Cut crop_bottom rows off the upright sRGB photo, resize it to resize_size "
        "squared (bilinear, antialiased), and give the central image_size squared as "
        "uint8 (batch, 3, height, width). The graph normalises."
    )
    facts = {
        "class_names": predictor.class_names,
        "preprocessing": {**predictor.preprocessing, "steps": steps},
        "calibrated": predictor.is_calibrated,
        "unknown_below": predictor.threshold,
        "method": type(predictor.model).__name__,
        "fgvc_lightning": __version__,
    }
    return {key: json.dumps(value) for key, value in facts.items()}


def _probes(side: int) -> Tensor:
    """Five images with both large shapes and fine texture."""
    random = torch.Generator().manual_seed(0)
    coarse, fine = (torch.rand(5, 3, n, n, generator=random) for n in (6, side))
    return (205 * F.interpolate(coarse, side, mode="bilinear") + 50 * fine).byte()


def _compare(model: _Exported, path: Path, images: Tensor) -> float:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    expected, expected_logits, *extra = model(images)
    largest = 0.0
    for batch_size in (1, len(images)):
        parts = [
            session.run(None, {INPUT: b.numpy()}) for b in images.split(batch_size)
        ]
        found, logits, *also = (
            torch.cat(list(map(torch.tensor, output)))
            for output in zip(*parts, strict=True)
        )
        # Logits too, because a sure model's probabilities hide errors.
        errors = torch.maximum(
            (found - expected).abs().amax(-1),
            (logits - expected_logits).abs().amax(-1) / expected_logits.abs().amax(-1),
        )
        for ours, theirs in zip(extra, also, strict=True):
            errors = errors.maximum((ours - theirs).abs() / (1 + ours.abs()))
        # The median, because rounding may swap two tokens that all but tie.
        require(
            errors.isfinite().all() and errors.median() <= TOLERANCE,
            f"onnxruntime differs from torch by {errors.median():.2g} at batch size "
            f"{batch_size}, so nothing was written",
        )
        largest = max(largest, float((found - expected).abs().max()))
    return largest
