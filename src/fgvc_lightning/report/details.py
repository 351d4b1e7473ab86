"""What a page says of one run, as plain text and numbers."""

import shlex
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import yaml

from fgvc_lightning.config.arguments import own_code_options
from fgvc_lightning.errors import UserError
from fgvc_lightning.files import read_csv
from fgvc_lightning.report.classes import Classes
from fgvc_lightning.report.confusions import Side, confused_pairs
from fgvc_lightning.report.layout import Layout
from fgvc_lightning.report.stats import exact_interval
from fgvc_lightning.runs import PREDICTION_COLUMNS, RunFolder, overlap

_MEASURES = {
    "top1": "top-1",
    "top3": "top-3",
    "top5": "top-5",
    "balanced": "accuracy per class",
    "false_true_rate": "false-true rate",
    "ece": "calibration error",
    "ece_uncalibrated": "the same, before calibration",
}
_SPLITS = {"val": "validation", "test": "test"}


@dataclass
class Details:
    """A finished run, tested or not."""

    folder: RunFolder
    result: dict[str, Any]

    def __post_init__(self) -> None:
        self.metrics: dict[str, float] = self.result["metrics"]
        self.config: dict[str, Any] = self.result.get("config") or {}
        self.protocol: dict[str, str] = self.result.get("protocol", {})
        self.tested = "test/top1" in self.metrics

    def verdict(self) -> str:
        if self.tested:
            luck = "It leaves out the luck of the seed."
            parts = (self._sentence("test", "test"), luck, overlap(self.result["data"]))
            return " ".join(filter(None, parts))
        untested = "It has not been tested."
        if "val/top1" in self.metrics:
            return f"{self._sentence('val', 'held-out')} {untested}"
        return f"The model is trained, and no photos were held out. {untested}"

    def _sentence(self, split: str, kind: str) -> str:
        score = self.metrics[f"{split}/top1"]
        photos = self.result["data"].get("counts", {}).get(split)
        if not photos:
            return f"The model names {score:.2%} of the {kind} photos correctly."
        right = round(score * photos)
        low, high = exact_interval(right, photos)
        sentence = (
            f"The model names {right:,} of {photos:,} {kind} photos correctly: "
            f"{score:.2%}. With this many photos, the 95% interval is {low:.1%} to "
            f"{high:.1%}."
        )
        if self.result["metric"] == "balanced":
            balanced = self.metrics[f"{split}/balanced"]
            return (
                f"Accuracy per class, its declared score, is {balanced:.2%}. {sentence}"
            )
        return sentence

    def scores(self) -> Layout | None:
        return self._by_split("measure", _MEASURES, "In percent.")

    def heads(self) -> Layout | None:
        keys = (key.partition("/")[2] for key in self.metrics)
        names = {k: k.removeprefix("head/") for k in keys if k.startswith("head/")}
        legend = "Top-1 of each head, in percent. The score is always the output's."
        names = names and {**names, "top1": "output"}
        return self._by_split("head", names, legend)

    def _by_split(self, what: str, names: dict[str, str], legend: str) -> Layout | None:
        splits = [split for split in _SPLITS if f"{split}/top1" in self.metrics]
        rows = [
            [name, *(_percent(self.metrics.get(f"{s}/{key}")) for s in splits)]
            for key, name in names.items()
        ]
        rows = [row for row in rows if any(row[1:])]
        return (
            Layout([what, *map(_SPLITS.__getitem__, splits)], rows, legend)
            if rows
            else None
        )

    def groups(self) -> Layout | None:
        path = self.folder.groups
        if not (self.tested and path.exists()):
            return None
        rows = [
            [
                *(row[key] for key in ("group", "classes", "photos")),
                *(_percent(float(row[key])) for key in ("accuracy", "f1")),
                row["out_of_group"],
            ]
            for row in read_csv(path)
        ]
        header = ["group", "classes", "photos", "top-1", "F1", "strays"]
        legend = "Test photos by group. A stray was given a class outside its group."
        return Layout(header, rows, legend)

    @cached_property
    def predictions(self) -> list[dict[str, str]]:
        """Surest first."""
        try:
            rows = self.folder.read_predictions()
            rows = [{key: row[key] for key in PREDICTION_COLUMNS} for row in rows]
            return sorted(rows, key=lambda row: -float(row["confidence"]))
        except (OSError, ValueError, KeyError) as error:
            raise UserError(
                f"cannot read {self.folder.predictions}: {error}"
            ) from error

    @cached_property
    def classes(self) -> Classes:
        trained_on = Counter[str]()
        # Otherwise the split.csv in this folder belongs to another run.
        if self.folder.config.exists():
            with suppress(OSError, ValueError, KeyError):
                rows = read_csv(self.folder.split)
                trained_on.update([r["label"] for r in rows if r["split"] == "train"])
        return Classes(self.result["classes"], self.predictions, trained_on)

    def mistakes(self) -> list[dict[str, str]]:
        return [row for row in self.predictions if row["label"] != row["predicted"]]

    def confusions(self) -> list[list[Side]]:
        return confused_pairs(self.predictions, self.result["data"].get("test_root"))

    def settings(self) -> str:
        """A file for `--config`. It leaves out W&B, so it switches no upload on."""
        config = {key: part for key, part in self.config.items() if key != "tracking"}
        return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)

    def command(self) -> str:
        test = ["fgvc", "test", "--ckpt_path", "again/last.ckpt"]
        test += own_code_options(self.config)
        root = self.result["data"].get("test_root")
        if (
            root and "--data" not in test and not self.folder.config.exists()
        ):  # A score of another folder's run.
            test += ["--data.root", root]
        lines = ["fgvc fit --config settings.yaml --out again", shlex.join(test)]
        return "\n".join(lines[: 1 + self.tested])


def _percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.2f}"
