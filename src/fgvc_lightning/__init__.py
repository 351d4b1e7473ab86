"""SFI-Net and HERBS for fine-grained image classification."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that `fgvc --help` does not wait for torch.
_PUBLIC = {
    "Backbone": "backbones.adapter",
    "Baseline": "methods.baseline.module",
    "Classifier": "training.classifier",
    "FGVCDataModule": "data.datamodule",
    "HERBS": "methods.herbs.module",
    "Heatmaps": "inference.heatmaps",
    "Predictor": "inference.predict",
    "SFINet": "methods.sfinet.module",
    "export_checkpoint": "inference.sharing",
    "export_onnx": "inference.export",
    "load_model": "training.loading",
    "load_summary": "report.summary",
    "object_coverage": "inference.coverage",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)
