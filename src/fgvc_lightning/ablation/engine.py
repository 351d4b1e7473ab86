"""What a sweep needs from the training code, which this package never imports."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from fgvc_lightning.records import RunConfig

# The options that a preset sets to suit the machine.
Size = dict[str, Any]


@dataclass(frozen=True)
class Cost:
    """What one run takes. The memory is that of each of its processes."""

    seconds: float
    checkpoint_bytes: int
    memory_bytes: int
    # A frozen backbone's pass, which runs that see the same crops make once.
    shared_seconds: float = 0.0


class Engine(Protocol):
    """A module with these functions."""

    def forget_data(self) -> None:
        """Look at the datasets afresh from now on."""

    def resolve(
        self, args: Sequence[str], *, base: str | None, size: Size, shared_files: bool
    ) -> RunConfig:
        """Turn arguments of `fgvc fit` into settings, over the recipe `base`.

        With `shared_files`, config files may have options that the model lacks.
        """

    def choose_size(
        self, configs: Sequence[RunConfig], threads: int, earlier: RunConfig | None
    ) -> Size:
        """One model for all these runs, if their preset picks it; `earlier`'s stays."""

    def run_id(self, config: RunConfig) -> str:
        """Hash the settings, the seed and the dataset's contents."""

    def check(self, config: RunConfig, out: Path) -> None:
        """Raise `UserError` for whatever can be refused before training into `out`."""

    def find_benchmark(self, root: Path, kind: str) -> Path | None:
        """Find the benchmark at or inside `root`."""

    def process_count(self, config: RunConfig) -> int:
        """The processes that train one run together."""

    def gpu_count(self, config: RunConfig) -> int:
        """The GPUs that this machine offers such a run."""

    def photo_counts(self, config: RunConfig) -> dict[str, int]:
        """The photos in each split."""

    def footprint(self, config: RunConfig) -> tuple[int, float | None]:
        """The network's parameters, and its GMAC a photo if they can be counted."""

    def measure(self, config: RunConfig, threads: int) -> Cost:
        """Time a few steps. Called in a process of its own."""

    def train(self, config: RunConfig, folder: Path, test: bool, threads: int) -> None:
        """Train or resume, and test. Called in each process of a run."""
