"""Times a training step beside a literal float32 version of the same network.

Each measurement has a fresh process, so that peak memory is its own. Weights are
random, which does not change the time.
"""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import torch
from tabulate import tabulate

import fgvc_lightning
from fgvc_lightning.experiment.hardware import (
    default_precision,
    mixed_precision,
    reuse_freed_memory,
)
from fgvc_lightning.machine import peak_memory_bytes
from tests.reference import herbs, sfinet

CLASSES = 200
LITERAL = {"SFINet": sfinet.run, "HERBS": herbs.run}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Size(NamedTuple):
    backbone: str
    image_size: int
    batch: int
    steps: int
    widths: dict[str, int]


SIZES = {
    "small": Size("resnet18", 128, 16, 9, {"SFINet": 128, "HERBS": 256}),
    "medium": Size("convnext_tiny", 224, 8, 5, {"SFINet": 256, "HERBS": 512}),
    "large": Size("swin_large_patch4_window12_384", 384, 2, 3, {}),
}


def measure(
    method: str, size: Size, precision: str, literal: bool
) -> tuple[float, float]:
    """Return the median seconds of a step, and the peak memory in GB."""
    torch.manual_seed(0)
    width = {"width": size.widths[method]} if method in size.widths else {}
    model = getattr(fgvc_lightning, method)(
        CLASSES,
        backbone=size.backbone,
        image_size=size.image_size,
        pretrained=False,
        **width,
    ).to(DEVICE)
    shape = (size.batch, 3, size.image_size, size.image_size)
    images = torch.randint(256, shape, dtype=torch.uint8, device=DEVICE)
    labels = torch.randint(CLASSES, (size.batch,), device=DEVICE)
    if literal:
        model.to(memory_format=torch.contiguous_format)
    else:
        images = images.contiguous(memory_format=torch.channels_last)
        model.backbone.tune_for(DEVICE)
        reuse_freed_memory()
    optimizer = model.optimisation.build(
        model.parameters(), model.boosted_parameters(), fused=not literal
    )

    seconds = []
    for _ in range(1 + size.steps):
        start = time.perf_counter()
        with mixed_precision(DEVICE, precision):
            stages = model.backbone(images)
            if literal:
                terms = LITERAL[method](model, stages, labels)[1]
            else:
                terms = model.loss_terms(stages, labels)
        loss = sum(model.loss_weights[name] * term for name, term in terms.items())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # Waits for the device.
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:]), peak_bytes() / 1e9


def peak_bytes() -> int:
    if DEVICE == "cuda":
        return torch.cuda.max_memory_allocated()
    return peak_memory_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    default = default_precision(DEVICE)
    print(f"{DEVICE}, {torch.get_num_threads()} threads, default precision {default}")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fgvc_lightning.experiment.run"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for size in map(SIZES.get, parser.parse_args().sizes):
            alone, _ = pool.submit(measure, "Baseline", size, default, False).result()
            rows = []
            for method in LITERAL:
                (literal, before), (full, _), (tuned, after) = (
                    pool.submit(measure, method, size, *path).result()
                    for path in (("32", True), ("32", False), (default, False))
                )
                ratios = (literal / tuned, tuned / alone)
                rows.append([method, literal, full, tuned, *ratios, before, after])
            print(f"\n{size.backbone} at {size.image_size}, batch {size.batch}")
            seconds = ["literal s", "float32 s", "default s"]
            header = [
                "",
                *seconds,
                "speed-up",
                "÷ backbone",
                "literal GB",
                "default GB",
            ]
            print(tabulate(rows, header, "github", floatfmt=".3g"), flush=True)


if __name__ == "__main__":
    main()
