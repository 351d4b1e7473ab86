"""Plots test accuracy against the time of `fgvc fit --preset fast`, beside a probe.

python -m benchmarks.accuracy DATASET --plot FILE.png

The probe is the usual recipe: timm's DINOv2-S in bfloat16 where the CPU has it, and
logistic regression on the standardised class token. Every run has an empty cache, and
downloads are not timed.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.common import command_seconds, show
from benchmarks.step import DEVICE
from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.experiment.hardware import default_precision, mixed_precision
from fgvc_lightning.experiment.resolve import resolve
from fgvc_lightning.runs import RunFolder

PROBE = "vit_small_patch14_dinov2.lvd142m"


def probe(root: str, side: int) -> dict[str, object]:
    model = timm.create_model(PROBE, pretrained=True, num_classes=0, img_size=side)
    config = timm.data.resolve_model_data_config(model)
    transform = timm.data.create_transform(
        **{**config, "input_size": side, "crop_pct": 0.875}
    )
    splits, start = read_dataset(root).splits, time.perf_counter()

    @torch.no_grad()
    def features(split: str) -> tuple[torch.Tensor, torch.Tensor]:
        parts, samples = [], splits[split]
        for first in range(0, len(samples), 16):
            photos = (Image.open(s.file).convert("RGB") for s in samples[first:][:16])
            with mixed_precision(DEVICE, default_precision(DEVICE)):
                images = torch.stack([*map(transform, photos)]).to(DEVICE)
                parts.append(model.to(DEVICE).eval()(images).float().cpu())
        return torch.cat(parts), torch.tensor([s.label for s in samples])

    train, labels = features("train")
    mean, spread = train.mean(0), train.std(0)
    layer = torch.nn.Linear(train.shape[1], int(labels.max()) + 1)
    optimizer = torch.optim.LBFGS(
        layer.parameters(), max_iter=200, line_search_fn="strong_wolfe"
    )

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        fit = F.cross_entropy(layer((train - mean) / spread), labels, reduction="sum")
        total = fit + layer.weight.square().sum() / 2
        total.backward()
        return total

    optimizer.step(loss)
    seconds = time.perf_counter() - start
    test, labels = features("test")
    right = layer((test - mean) / spread).argmax(1) == labels
    top1 = 100 * right.double().mean().item()
    return {"": "probe", "model": f"small at {side}", "fit s": seconds, "top-1": top1}


def fast(root: str, method: str, minutes: float) -> dict[str, object]:
    options = [f"--model={method}", "--preset=fast", f"--minutes={minutes}"]
    options.append(f"--data.root={root}")
    config = resolve(options)
    backbone = config["model"]["init_args"]["backbone"]
    timm.create_model(backbone, pretrained=True)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FGVC_CACHE_DIR"] = f"{folder}/cache"
        run = RunFolder(Path(folder) / "run")
        training = command_seconds("fit", *options, "--out", run.path)
        testing = command_seconds("test", "--ckpt_path", run.checkpoint)
        result = run.read_result()
    del os.environ["FGVC_CACHE_DIR"]
    used = result["settings"]
    side = used.get("model.zoom") or used["data.image_size"]
    return {
        "": f"fast, {method}",
        "model": f"{used['model.backbone'].split('_')[1]} at {side}",
        "minutes": minutes,
        "fit s": training,
        "test s": testing,
        "top-1": 100 * result["metrics"]["test/top1"],
    }


def plot(rows: list[dict], path: Path) -> None:
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(row[""] for row in rows):
        own = [row for row in rows if row[""] == name]
        axes.plot(
            *([r[key] for r in own] for key in ("fit s", "top-1")), "o-", label=name
        )
        for row in own:
            offset, side = ((-2, 7), "right") if name == "probe" else ((4, -21), "left")
            place = {
                "xytext": offset,
                "textcoords": "offset points",
                "ha": side,
                "size": 8,
            }
            label = row["model"].replace(" ", "\n", 1)
            axes.annotate(label, (row["fit s"], row["top-1"]), **place)
    axes.set(xscale="log", xlabel="training time (s)", ylabel="test top-1 (%)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.22, 0.12)
    axes.grid(alpha=0.3, which="both")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="a dataset with its own test split")
    parser.add_argument("--model", default="SFINet")
    parser.add_argument("--minutes", type=float, nargs="+", default=[0.6, 1, 2, 10])
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    rows = [probe(options.root, side) for side in (112, 168, 224)]
    rows += [fast(options.root, options.model, minutes) for minutes in options.minutes]
    show(
        "Accuracy against time",
        [{**row, "top-1": f"{row['top-1']:.1f}"} for row in rows],
    )
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
