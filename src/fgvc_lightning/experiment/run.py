"""Trains one run into its folder, resuming whatever is there."""

import os
import sys
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.utilities import rank_zero_only

from fgvc_lightning import ownership
from fgvc_lightning.config.parser import build_data
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.errors import require
from fgvc_lightning.experiment import record, transfer
from fgvc_lightning.experiment.build import brief_errors, build_model, build_trainer
from fgvc_lightning.experiment.callbacks import (
    DieOnSigterm,
    EpochSeed,
    History,
    LastCheckpoint,
)
from fgvc_lightning.experiment.checks import check_length
from fgvc_lightning.experiment.estimate import announce_time
from fgvc_lightning.experiment.evaluate import score
from fgvc_lightning.experiment.first_release import restore_split
from fgvc_lightning.experiment.folder import (
    claim_files,
    holding,
    require_same_run,
    write_config,
)
from fgvc_lightning.experiment.ready import ReadyToPredict
from fgvc_lightning.records import RunConfig
from fgvc_lightning.runs import RunFolder
from fgvc_lightning.tracking.wandb_logger import tracked
from fgvc_lightning.training.checkpoint import RECORD, read_checkpoint
from fgvc_lightning.training.classifier import Classifier


def fit(
    config: RunConfig, folder: Path, *, test: bool = False, own_ranks: bool = False
) -> dict[str, Any] | None:
    """Train, or do what is left of it. Returns the result on the first process.

    No test photo is opened unless `test` is set.
    """
    check_length(config)
    run = RunFolder(folder)
    history = History(run.history)
    seed = config["seed_everything"]
    # A sweep wants only exact scores from its runs.
    finish = [] if own_ranks else [ReadyToPredict(drafts=config["preset"] == "fast")]
    callbacks = [DieOnSigterm(), EpochSeed(seed), history, *finish]
    callbacks.append(LastCheckpoint(folder))
    trainer: Any = build_trainer(config, callbacks, out=folder, own_ranks=own_ranks)
    resuming = run.checkpoint.exists()
    stored = read_checkpoint(run.checkpoint)[RECORD] if resuming else {}
    if "photos" in stored:  # A run of release 0.1.0 keeps its pixels and its split.
        config = {**config, "data": {**config["data"], "decoder": 1}}
        if stored["data"]["kind"] == "folders":
            config["data"]["dataset"] = "folders"
    data = build_data(config["data"])
    data.seed, ours = seed, isinstance(data, FGVCDataModule)
    if "photos" in stored:
        restore_split(data, stored)
    source = Path(config["init_from"]) if "init_from" in config else None
    seen = source and transfer.leave_out_seen(data, source)
    data.check_processes(trainer.world_size)
    identity = record.identify(config, data)
    require_same_run(run, identity)
    trained = run.read_result() is not None
    require(
        resuming or not trained,
        f"{folder} holds this run's result, but its {run.checkpoint.name} is gone; put "
        "that back, or train again with another --out",
    )
    if trained and (not test or run.is_tested()):
        _say(trainer, f"{folder} is already trained.")
        return run.read_result() if trainer.is_global_zero else None
    # A resumed run leaves these as they are if the user has edited them.
    settled = [
        path
        for path in (run.config, run.split)
        if resuming and path.exists() and not ownership.owns(ownership.RUN, path)
    ]
    files = [
        run.config,
        run.split,
        run.history,
        run.predictions,
        run.scores,
        run.groups,
    ]
    claim_files(run, data, [path for path in files if path not in settled], [])
    if ours and not (own_ranks or resuming) and trainer.is_global_zero:
        announce_time(config, data)

    seed_everything(seed, verbose=False)
    model = build_model(config, data, load_weights=not (resuming or source))
    data.prepare(["train", "val"])
    model.record |= identity | {"class_names": list(data.class_names)}
    start = None
    if source and seen and not resuming:
        start, model.record["seen"] = (
            transfer.load_weights(model, data, source),
            seen.stored(),
        )
    # Lightning drops these for the model's own, unless a method has left them out.
    trainer.callbacks += [
        *Classifier.configure_callbacks(model),
        record.Protocol(data, start),
    ]
    if resuming:
        _say(trainer, f"Resuming {run.checkpoint}")

    with holding(run, writer=trainer.is_global_zero):
        require_same_run(run, identity)  # Another may have held the lock before us.
        if trainer.is_global_zero and run.config not in settled:
            write_config(run, config)
        if ours and trainer.is_global_zero and run.split not in settled:
            data.write_split(run.split)
        with tracked(trainer, config, run), brief_errors():
            # A checkpoint of the last epoch only restores the weights here.
            checkpoint = run.checkpoint if resuming else None
            trainer.fit(
                model,
                datamodule=getattr(data, "module", data),
                ckpt_path=checkpoint,
                weights_only=True,
            )
            if checkpoint and not hasattr(history, "started"):  # They may be averaged.
                model.load_state_dict(read_checkpoint(checkpoint)["state_dict"])
            if config["trainer"].get("fast_dev_run"):
                return None
            if trainer.is_global_zero:
                _write_result(run, trainer, model, history)
            if test:
                score("test", trainer, model, data, run)
    return run.read_result() if trainer.is_global_zero else None


def trial(config: RunConfig, folder: Path, *, test: bool = True) -> None:
    """Be one rank of a sweep's run, in a process that the sweep started."""
    # A forked rank inherits 0, from when Lightning was imported.
    rank_zero_only.rank = int(os.environ.get("LOCAL_RANK", 0))  # type: ignore[attr-defined]
    fit(config, folder, test=test, own_ranks=True)


def _write_result(
    run: RunFolder, trainer: Trainer, model: Classifier, history: History
) -> None:
    metrics = {key: value for key, value in history.rows[-1].items() if "/" in key}
    seconds = sum(row["seconds"] for row in history.rows)
    result = {**record.describe(model), "metrics": metrics, "seconds": seconds}
    if trainer.should_stop or trainer.global_step == trainer.max_steps:
        ending = (
            f"; stopped at step {trainer.global_step}, in epoch {len(history.rows)}"
        )
        result["protocol"]["training"] += ending
    run.write_result(result)


def _say(trainer: Trainer, text: str) -> None:
    if trainer.is_global_zero:
        print(text, file=sys.stderr)
