from typing import Any

from pytorch_lightning import Callback

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.own import dataset_labels, unwrap
from fgvc_lightning.data.samples import preview_list
from fgvc_lightning.data.seen import Seen
from fgvc_lightning.errors import require


class DatasetRecord(Callback):
    """Records the classes, preprocessing and photos that the model trains on."""

    def setup(self, trainer: Any, model: Any, stage: str) -> None:
        if isinstance(data := trainer.datamodule, FGVCDataModule):
            _require_count(model, data.num_classes)

    def on_load_checkpoint(self, trainer: Any, model: Any, checkpoint: Any) -> None:
        # Lightning builds the loader before it restores its own progress.
        if isinstance(trainer.datamodule, FGVCDataModule):
            trainer.datamodule.first_epoch = checkpoint.get("epoch", -1) + 1

    def on_fit_start(self, trainer: Any, model: Any) -> None:
        record, data = model.record, trainer.datamodule
        if not isinstance(data, FGVCDataModule):
            return
        record.setdefault("class_names", list(data.class_names))
        if "preprocessing" not in record:
            record["preprocessing"] = dict(data.preprocessing)
            # A banner belongs to the dataset's files, and not to every photo.
            if data.preprocessing["crop_bottom"] and data.preprocessing["decoder"] > 1:
                record["preprocessing"]["crop_bottom"] = 0
                record["banner_root"] = str(data.root)
        seen = Seen.from_stored(record.get("seen", {})) | data.seen()
        record["seen"], record["kind"] = seen.stored(), data.kind

    def on_validation_start(self, trainer: Any, model: Any) -> None:
        loader = (
            trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        )
        names, known = (
            _classes(getattr(loader, "dataset", None)),
            model.record.get("class_names"),
        )
        require(
            not known or names == known[: len(names)],
            f"this dataset numbers its classes ({preview_list(names)}) unlike the "
            f"model ({preview_list(known or ())})",
        )

    def on_test_start(self, trainer: Any, model: Any) -> None:
        self.on_validation_start(trainer, model)

    def on_train_start(self, trainer: Any, model: Any) -> None:
        model.train()  # A loaded model arrives in evaluation mode.
        # These describe the old weights, which training will change.
        for key in ("familiarity", "examples", "drafts"):
            model.record.pop(key, None)
        dataset = getattr(trainer.train_dataloader, "dataset", None)
        if names := _classes(dataset):
            _require_count(model, len(names))
            model.record.setdefault("class_names", names)
        if model.options.class_weights == "balanced":
            labels = dataset_labels(dataset)
            require(
                labels,
                "model.class_weights balanced needs a dataset with `targets` or "
                "`labels`; give a list of weights",
            )
            model.targets.balance(labels)


def _require_count(model: Any, classes: int) -> None:
    wanted = model.num_classes
    require(classes == wanted, f"num_classes is {wanted}; the data has {classes}")


def _classes(dataset: object) -> list[str]:
    return list(map(str, getattr(unwrap(dataset)[0], "classes", ())))
