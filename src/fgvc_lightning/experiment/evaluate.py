"""Scores a checkpoint on a split, and records the outcome."""

import sys
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
from pytorch_lightning import Trainer

from fgvc_lightning.config.arguments import method_path, split_arguments
from fgvc_lightning.config.parser import build_data, cli_for, data_class, import_class
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.decoding import DECODER
from fgvc_lightning.data.samples import preview_list
from fgvc_lightning.data.seen import Seen
from fgvc_lightning.data.superclasses import read_superclasses
from fgvc_lightning.errors import require
from fgvc_lightning.experiment import record
from fgvc_lightning.experiment.build import brief_errors, build_trainer
from fgvc_lightning.experiment.callbacks import DieOnSigterm
from fgvc_lightning.experiment.first_release import recover_seen
from fgvc_lightning.experiment.folder import claim_files, holding, require_same_run
from fgvc_lightning.files import write_csv
from fgvc_lightning.ownership import RUN
from fgvc_lightning.records import RunConfig, Settings, flatten
from fgvc_lightning.runs import CONTENT, PREDICTION_COLUMNS, RunFolder, overlap
from fgvc_lightning.tracking.wandb_logger import tracked
from fgvc_lightning.training.classifier import Classifier
from fgvc_lightning.training.loading import changed_code, load_model
from fgvc_lightning.training.scores import OUTPUT, Scores
from fgvc_lightning.training.superclass_scores import (
    SuperclassScore,
    score_superclasses,
)

Split = Literal["val", "test"]


def evaluate(
    split: Split,
    checkpoint: Path,
    arguments: Sequence[str] = (),
    *,
    out: Path | None = None,
    groups: Path | None = None,
) -> dict[str, float] | None:
    """Score a checkpoint. Returns the metrics on the first process, else None.

    A test is recorded in `out`, or else beside the checkpoint. Validation, which
    `fit` has already recorded, is only returned unless there is an `out`.
    """
    given, overrides = split_arguments(arguments)
    if "model" in given:
        import_class("--model", method_path(given["model"]), Classifier)
    model = load_model(checkpoint)
    if changed := changed_code(model):
        require(
            out and not RunFolder(out).config.exists(),
            f"{changed}, so this score would not be its run's. Restore that code, or "
            "give a new --out",
        )
        model.record.setdefault("protocol", {})["scoring"] = f"{changed}, not this."
    require(
        out
        or split == "val"
        or "exported_from" not in model.record.get("settings", {}),
        f"{checkpoint} has no run folder; name one for its results with --out",
    )
    config = _settings(model, given, overrides)
    if str(config["trainer"].get("precision")).startswith("32"):
        model.record.pop("drafts", None)
    trainer = build_trainer(config, [DieOnSigterm()], enable_checkpointing=False)
    data = _unseen_data(model, config["data"], split, checkpoint)
    data.check_processes(trainer.world_size)
    if groups is not None:
        named = read_superclasses(groups, data.class_names)
        data.superclasses.clear()
        data.superclasses.update(named)
    if split == "val" and out is None:
        metrics = score(split, trainer, model, data, None)
    else:
        run = RunFolder(out or checkpoint.parent)
        written = [run.predictions, run.scores, run.groups] if split == "test" else []
        claim_files(run, data, written, [groups] if groups else [])
        _require_room(run, checkpoint, model, data, split)
        with holding(run, writer=trainer.is_global_zero), tracked(trainer, config, run):
            metrics = score(split, trainer, model, data, run)
    return metrics if trainer.is_global_zero else None


def score(
    split: Split,
    trainer: Trainer,
    model: Classifier,
    data: FGVCDataModule,
    run: RunFolder | None,
) -> dict[str, float]:
    """Run one pass, and add it to `run`."""
    loop = trainer.test if split == "test" else trainer.validate
    with brief_errors():
        loop(model, datamodule=getattr(data, "module", data), verbose=False)
    scores, names, samples = model.scores, model.class_names, data.samples(split)
    logged = trainer.callback_metrics.items()  # A method may log more of its own.
    metrics = {
        key: float(value) for key, value in logged if key.startswith(f"{split}/")
    }
    metrics |= {f"{split}/{name}": value for name, value in scores.metrics.items()}
    shared = {
        f"{split}_left_out": data.left_out[split],
        f"{split}_copies_kept": data.copies_kept[split],
    }
    if trainer.is_global_zero and (sentence := overlap(shared, split)):
        print(sentence, file=sys.stderr)
    if run is None or not trainer.is_global_zero:
        return metrics

    result = run.read_result() or record.describe(model)
    result["metrics"] |= metrics
    if split == "test":
        paths = [samples[index].name for index in scores.indices.tolist()]
        labels = [names[label] for label in scores.labels.tolist()]
        predicted = [names[label] for label in scores.predicted.tolist()]
        confidence = [round(value, 6) for value in scores.confidence.tolist()]
        rows = zip(paths, labels, predicted, confidence, strict=True)
        write_csv(run.predictions, PREDICTION_COLUMNS, rows, RUN)
        result["protocol"].pop("drafts", None)
        if "drafts" in model.record and trainer.strategy.root_device.type == "cpu":
            result["protocol"]["drafts"] = (
                "Test photos with a clear answer were scored in bfloat16 or at half "
                "the zoom, and close calls in float32."
            )
        result["calibrated_on"] = "held-out" if model.calibration != 1 else "test"
        photos = {"path": paths}
        if isinstance(data, FGVCDataModule):
            digests = data.digests(split)
            photos[CONTENT] = [digests[index] for index in scores.indices.tolist()]
        _write_scores(run, photos, scores, held_out=bool(model.calibration != 1))
        if by_group := score_superclasses(labels, predicted, data.superclasses):
            write_csv(run.groups, SuperclassScore._fields, by_group, RUN)
        result["data"] = {
            **result["data"],
            **_tested_on(data),
            **shared,
            "test_root": str(data.root),
        }
        result["data"]["counts"] = {
            **result["data"].get("counts", {}),
            "test": len(paths),
        }
    run.write_result(result)
    return metrics


def _write_scores(
    run: RunFolder, photos: dict[str, list[str]], scores: Scores, *, held_out: bool
) -> None:
    """Without a calibration of its own, a run's losses would measure its boldness."""
    found = scores.temperatures
    losses = (
        found.losses(scores.temperature) if held_out else found.cross_fitted_losses()
    )
    columns = {
        **photos,
        "rank": scores.ranks.tolist(),
        **dict(zip(("log_loss", "brier"), losses.round(5).tolist(), strict=True)),
        **{
            f"head/{name}": right.int().tolist()
            for name, right in scores.correct.items()
            if name != OUTPUT
        },
    }
    write_csv(run.scores, list(columns), zip(*columns.values(), strict=True), RUN)


def _settings(model: Classifier, given: Settings, overrides: list[str]) -> RunConfig:
    """The run's data settings under the user's. Nothing else is taken from the file,
    so a checkpoint can neither name code to run nor switch uploads on."""
    require(
        not any(word.startswith("--model.") for word in overrides),
        "the model's settings come from the checkpoint; leave out --model.*",
    )
    trained = model.record.get("config")
    sizes = {
        "image_size": model.backbone.image_size,
        **model.record.get("preprocessing", {}),
    }
    sizes.pop("crop_bottom", None)
    settings = flatten({"data": trained["data"] if trained else sizes})
    own_data, was = given.pop("data", None), settings.pop("data", None)
    require(
        (trained and not was) or own_data or "data.root" in given,
        f"this run's data came from {was}; add --data {was}"
        if was
        else "this checkpoint names no dataset; give --data.root",
    )
    if own_data != was:
        settings = {} if own_data else flatten({"data": sizes})
    settings = {
        k: v
        for k, v in settings.items()
        if "class_path" not in repr(v) and k != "data.cache_dir"
    }
    if (
        not own_data
        and "data.root" in given
        and not _is_own_root(model, given["data.root"])
    ):
        settings = {
            k: v for k, v in settings.items() if not k.endswith(("dataset", "_column"))
        }
    elif trained and not own_data and model.record["data"]["kind"] == "folders":
        # Read class folders again, even if a CSV file now lies beside them.
        settings["data.dataset"] = "folders"
    if trained:
        for key in ("project", "group", "name", "axes"):
            settings[f"tracking.{key}"] = trained["tracking"][key]
    settings |= {k: v for k, v in given.items() if k.startswith(("data.", "tracking."))}
    config = cli_for(type(model), data_class(own_data)).parse(settings, overrides)
    config["model"] = {
        "class_path": model.record["method"],
        "init_args": dict(model.hparams),
    }
    if own_data:
        config["data"] = {"class_path": own_data, **config.get("data", {})}
        return cast(RunConfig, config)
    config["data"]["transforms"] = None  # Only training has them.
    require(
        config["data"]["image_size"] == model.backbone.image_size,
        f"--data.image_size: this model was built for {model.backbone.image_size}",
    )
    require(
        config["data"]["decoder"] == sizes.get("decoder", DECODER),
        f"--data.decoder: this model was trained with decoder {sizes.get('decoder')}",
    )
    return cast(RunConfig, config)


def _unseen_data(
    model: Classifier, settings: Mapping[str, Any], split: Split, checkpoint: Path
) -> FGVCDataModule:
    """The data's own split, else the run's held-out photos, else all unseen ones."""
    if "class_path" in settings:
        own = build_data(dict(settings))
        require(
            own.class_names == model.class_names,
            f"{own.root} has other classes than the model's: "
            f"{preview_list(model.class_names)}",
        )
        own.prepare([split])
        require(own.samples(split), f"{own.root} has no {split}_dataloader")
        return own
    data = FGVCDataModule(**{**settings, "val_fraction": 0.0, "test_fraction": 0.0})
    data.use_classes(model.class_names)
    record = model.record
    if "photos" in record and "seen" not in record:
        record["seen"] = recover_seen(record, data, checkpoint).stored()
        record["kind"] = record["data"]["kind"]
    seen, kind = Seen.from_stored(record.get("seen", {})), record.get("kind")
    if "seen" not in record and data.given[split]:
        seen, kind = data.seen(), data.kind
    elif "seen" not in record:
        print(
            f"{checkpoint} does not record its training photos, so all in {data.root} "
            "are taken to be new.",
            file=sys.stderr,
        )

    if not data.given[split]:
        pool = data.given["train"] + data.given["val"]
        photos = data.traits(pool)
        chosen = own = seen.held_out(photos, split)
        if split == "val" and not own.any():
            chosen = ~seen.held_out(photos, "test")
        elif split == "test" and not (
            own.any() and _is_own_root(model, settings["root"])
        ):
            chosen = np.ones_like(own)
        elif own.sum() != len(seen.splits[split]) or len(pool) > sum(
            map(len, seen.splits.values())
        ):
            print(
                f"{data.root} has changed since training. Scoring only the run's own "
                f"held-out photos: {own.sum():,} found of {len(seen.splits[split]):,}.",
                file=sys.stderr,
            )
        data.use_samples(split, compress(pool, chosen))
    data.keep_unseen(split, seen, kind)
    require(
        data.samples(split),
        f"{data.root} has no {'test' if split == 'test' else 'validation'} photos that "
        "training has not used" + "; train with --data.val_fraction" * (split == "val"),
    )
    data.prepare([split])
    return data


def _is_own_root(model: Classifier, root: str | None) -> bool:
    own = flatten(model.record.get("config", {})).get("data.root", "")
    return (
        bool(own and root)
        and Path(own).resolve() == Path(str(root)).expanduser().resolve()
    )


def _tested_on(data: FGVCDataModule) -> dict[str, Any]:
    return {
        "test_fingerprint": data.fingerprint(["test"]),
        "test_resize": data.resize_size,
    }


def _require_room(
    run: RunFolder,
    checkpoint: Path,
    model: Classifier,
    data: FGVCDataModule,
    split: Split,
) -> None:
    """Refuse to overwrite another result, or to make a run look finished."""
    require_same_run(run, model.record)
    result, advice = run.read_result(), "give a new --out for this score"
    if run.config.exists() and run.checkpoint.exists():
        require(result, f"{run.path} has not finished training; resume it, or {advice}")
        require(
            run.checkpoint.samefile(checkpoint),
            f"{run.path} holds the results of {run.checkpoint}; {advice}",
        )
    if result and split == "test" and "test_fingerprint" in result["data"]:
        require(
            _tested_on(data).items() <= result["data"].items(),
            f"{run.path} holds a test on other photos; {advice}",
        )
