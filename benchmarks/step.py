"""Times a training step beside a literal version of the same network.

The literal version is `tests/reference/` on timm's own layers and a plain optimiser.
"Operations" are the calls that reach torch's dispatcher in one step, below autocast and
autograd, less views and bare allocations. On a GPU each launches about one kernel.
"""

import statistics
import time
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import CLASSES, SIZES, Size, in_fresh_process, show, size_parser
from fgvc_lightning.backbones.kernels import use_fast_kernels
from fgvc_lightning.experiment.hardware import default_precision, mixed_precision
from fgvc_lightning.experiment.sizing import matrix_rate
from fgvc_lightning.machine import peak_memory_bytes, reuse_freed_memory
from fgvc_lightning.training import optim
from tests.reference import herbs, sfinet

LITERAL = {"SFINet": sfinet.run, "HERBS": herbs.run}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# At least this many steps are timed, and for at least this long.
STEPS, SECONDS = 3, 3.0


class Operations(TorchDispatchMode):
    working = with_views = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.namespace == "aten":
            name = operation.name()
            idle = operation.is_view or "empty" in name or "_unsafe_view" in name
            self.working += not idle
            self.with_views += 1
        return operation(*args, **(kwargs or {}))


class Step(NamedTuple):
    seconds: float
    peak_gb: float
    # Counted only in the literal version; a step is three times it.
    forward_gmac: float
    operations: dict[str, int]  # Counted only in the tuned version.


def measure(method: str, size: Size, precision: str, path: str = "tuned") -> Step:
    """Time forward, backward and optimiser. `path` is literal, tuned or compiled."""
    torch.manual_seed(0)
    model, literal = size.build(method).to(DEVICE), path == "literal"
    shape = (size.batch, 3, size.image_size, size.image_size)
    images = torch.randint(256, shape, dtype=torch.uint8, device=DEVICE)
    labels = torch.randint(CLASSES, (size.batch,), device=DEVICE)
    if literal:
        model.to(memory_format=torch.contiguous_format)
    else:
        images = images.contiguous(memory_format=torch.channels_last)
        torch.backends.cudnn.benchmark = True
        use_fast_kernels(model)
        reuse_freed_memory()
    if path == "compiled":
        model.backbone.compile_blocks()
    groups = optim.parameter_groups(model, [], model, model.options)
    optimizer = optim.build_optimizer(groups, model.options, fused=not literal)

    def step(counter: AbstractContextManager) -> float:
        start = time.perf_counter()
        with counter, mixed_precision(DEVICE, precision):
            stages = model.backbone(images)
            if literal:
                terms = LITERAL[method](model, stages, labels)[1]
            else:
                terms = model.loss_terms(stages, labels)
        loss = sum(
            model.loss_weights.get(name, 1) * term for name, term in terms.items()
        )
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # Waits for the device.
        return time.perf_counter() - start

    counter = FlopCounterMode(display=False)
    step(counter if literal else nullcontext())
    seconds: list[float] = []
    while len(seconds) < STEPS or sum(seconds) < SECONDS:
        seconds.append(step(nullcontext()))
    peak = (
        torch.cuda.max_memory_allocated() if DEVICE == "cuda" else peak_memory_bytes()
    )
    issued = Operations()
    if path == "tuned":
        with issued:
            step(nullcontext())
    return Step(
        statistics.median(seconds),
        peak / 1e9,
        counter.get_total_flops() / 2e9,
        {"operations": issued.working, "with views": issued.with_views},
    )


def compare(method: str, size: Size, alone: Step, rate: float, compiled: bool) -> dict:
    """One row. `rate` is the device's best GMAC a second."""
    default = default_precision(DEVICE)
    literal, full, mixed_literal, tuned = (
        in_fresh_process(measure, method, size, precision, path)
        for precision in ("32", default)
        for path in ("literal", "tuned")
    )
    row = {
        "": method,
        "literal s": literal.seconds,
        "default s": tuned.seconds,
        "speed-up": literal.seconds / tuned.seconds,
        "both float32": literal.seconds / full.seconds,
        f"both {default}": mixed_literal.seconds / tuned.seconds,
        "÷ backbone": tuned.seconds / alone.seconds,
        "% of matrix rate": 300 * literal.forward_gmac / tuned.seconds / rate,
        "literal GB": literal.peak_gb,
        "default GB": tuned.peak_gb,
        **tuned.operations,
    }
    if compiled and method == "HERBS":
        step = in_fresh_process(measure, method, size, default, "compiled")
        row["compiled s"] = step.seconds
    return row


def main() -> None:
    parser = size_parser(__doc__)
    parser.add_argument("--batch", type=int, help="default: each size's own")
    parser.add_argument("--compile", action="store_true", help="also compile HERBS")
    options = parser.parse_args()
    default, threads = default_precision(DEVICE), torch.get_num_threads()
    rate = in_fresh_process(matrix_rate, DEVICE, default)
    rate *= threads if DEVICE == "cpu" else 1
    print(f"{DEVICE}, {threads} threads, {default} at {2 * rate:,.0f} GFLOP/s")
    for size in map(SIZES.get, options.sizes):
        size = size._replace(batch=options.batch or size.batch)
        alone = in_fresh_process(measure, "Baseline", size, default)
        # A ResNet has no blocks to compile.
        compiled = options.compile and "resnet" not in size.backbone
        rows = [compare(name, size, alone, rate, compiled) for name in LITERAL]
        show(f"A step of {size}, batch {size.batch}", rows)


if __name__ == "__main__":
    main()
