"""Makes the weights of the demo's backbone, on 64 other classes of other drawn birds.

python -m benchmarks.pretrain_demo
"""

import itertools
import tempfile
from pathlib import Path
from random import Random

from safetensors.torch import save_file

from fgvc_lightning import load_model
from fgvc_lightning.backbones.loading import DRAWN_WEIGHTS
from fgvc_lightning.cli.main import main as fgvc
from fgvc_lightning.data.generated import draw_bird

# None of these is a hue of the demo's own classes.
HUES, PER_CLASS = (0.08, 0.29, 0.58, 0.79), 100
OPTIONS = [
    *("--model=Baseline", "--preset=demo", "--model.backbone=tiny_resnet"),
    *("--model.lr=5e-3", "--model.head_lr_factor=1", "--data.image_size=64"),
    *("--data.batch_size=64", "--data.test_fraction=0", "--trainer.max_epochs=20"),
    "--tracking.mode=disabled",
]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        photos, run = Path(folder, "photos"), Path(folder, "run")
        for label, hues in enumerate(itertools.product(HUES, repeat=3)):
            (photos / str(label)).mkdir(parents=True)
            for number in range(PER_CLASS):
                image, _ = draw_bird(list(hues), Random(f"pretrain {label} {number}"))
                image.save(photos / f"{label}/{number}.jpg", quality=92, subsampling=0)
        fgvc(["fit", *OPTIONS, f"--data.root={photos}", f"--out={run}"])
        weights = load_model(run / "last.ckpt").backbone.model.state_dict()
    save_file(
        {key: value.half().contiguous() for key, value in weights.items()},
        DRAWN_WEIGHTS,
    )


if __name__ == "__main__":
    main()
