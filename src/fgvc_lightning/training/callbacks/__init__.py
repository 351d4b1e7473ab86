"""What a `Classifier` does around its steps, one job a callback."""

from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EMAWeightAveraging

from fgvc_lightning.training.callbacks.calibration import Calibration
from fgvc_lightning.training.callbacks.dataset_record import DatasetRecord
from fgvc_lightning.training.callbacks.device_tuning import DeviceTuning
from fgvc_lightning.training.callbacks.gradient_shares import GradientShares
from fgvc_lightning.training.callbacks.loss_logging import LossLogging
from fgvc_lightning.training.callbacks.overflow import OverflowGuard
from fgvc_lightning.training.callbacks.probe_start import ProbeStart
from fgvc_lightning.training.callbacks.scoring import Scoring
from fgvc_lightning.training.callbacks.soft_targets import SoftTargets
from fgvc_lightning.training.options import Options


def default_callbacks(options: Options) -> list[Callback]:
    decay = options.weight_averaging
    return [
        *([EMAWeightAveraging(decay=decay)] if decay else []),
        DeviceTuning(),
        DatasetRecord(),
        *([ProbeStart()] if options.probe else []),
        SoftTargets(),
        OverflowGuard(),
        LossLogging(),
        GradientShares(),
        Scoring(),
        Calibration(),
    ]
