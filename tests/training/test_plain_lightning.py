"""The modules under a stock Trainer, with stock loaders."""

import pytest
import torch
import torch.nn.functional as F
from pytorch_lightning import Trainer
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fgvc_lightning import (
    HERBS,
    Baseline,
    Classifier,
    FGVCDataModule,
    Predictor,
    SFINet,
)
from fgvc_lightning.errors import UserError
from fgvc_lightning.training.options import Options
from fgvc_lightning.training.targets import Targets
from tests import fakes
from tests.models import QUIET_TRAINER, photos, small

TO_FLOATS = [v2.Resize((32, 32)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
TINY = {"backbone": "tiny_resnet", "image_size": 32}


@pytest.fixture
def folder(tmp_path):
    return ImageFolder(fakes.class_folders(tmp_path / "photos"), v2.Compose(TO_FLOATS))


def fitted(model, dataset, **options):
    trainer = Trainer(max_epochs=2, **QUIET_TRAINER, **options)
    trainer.fit(model, DataLoader(dataset, 4, shuffle=True), DataLoader(dataset, 4))
    return trainer


def test_an_image_folder_trains_and_its_checkpoint_loads_as_usual(folder, tmp_path):
    model = SFINet(
        len(folder.classes), width=16, probe=True, class_weights="balanced", **TINY
    )
    trainer, path = fitted(model, folder), tmp_path / "model.ckpt"
    trainer.save_checkpoint(path)

    predicted = torch.cat(trainer.predict(model, DataLoader(folder, 5)))
    images = torch.stack([image for image, _ in folder])
    for cls in (SFINet, Classifier):
        loaded = cls.load_from_checkpoint(path, map_location="cpu", strict=True, lr=0.3)
        assert (type(loaded), loaded.options.lr) == (SFINet, 0.3)
        torch.testing.assert_close(loaded.eval().probabilities(images), predicted)
    assert Predictor(path).class_names == folder.classes
    assert (
        len(SFINet.load_from_checkpoint(path, strict=False, gcn_depth=2).head.sir.graph)
        == 2
    )
    with pytest.raises(UserError, match="which is no HERBS"):
        HERBS.load_from_checkpoint(path)
    folder.classes.reverse()
    with pytest.raises(UserError, match="numbers its classes"):
        trainer.test(model, DataLoader(folder))


def test_normalised_images_are_refused_or_left_as_they_are():
    model, images = small(SFINet).eval(), photos(2)[0]
    normalised = (images / 255 - model.backbone.mean) / model.backbone.std

    with pytest.raises(UserError, match="normalized=True"):
        model(normalised)
    told = small(SFINet, normalized=True).eval()
    torch.testing.assert_close(told(normalised), model(images))
    torch.testing.assert_close(told(images), model(images))


class LookAgain(Classifier):
    """It has only a `forward`, which crops the pixels and looks a second time."""

    def __init__(self, num_classes, **kwargs):
        super().__init__(num_classes, **kwargs)
        self.head = nn.Linear(self.backbone.shapes[-1].channels, num_classes)

    def forward(self, images):
        views = images, F.interpolate(images[..., 8:24, 8:24], 32)
        return sum(self.head(self.backbone(view)[-1].mean(1)) for view in views)

    def image_losses(self, images, labels):
        return super().image_losses(images, labels) | {"size": self.head.weight.norm()}


def test_a_method_may_see_pixels_and_have_a_term_without_stages(folder):
    model = LookAgain(len(folder.classes), **TINY)

    metrics = fitted(model, folder).callback_metrics

    assert (
        metrics["gradient_share/size"],
        metrics["gradient_share/classification"],
    ) == (0, 1)
    assert metrics["train/loss"] == pytest.approx(
        metrics["train/size"] + metrics["train/classification"]
    )
    images = torch.stack([image for image, _ in folder])
    assert torch.equal(model.scores.predicted, model.eval()(images).argmax(1))


def test_our_data_module_reads_no_photo_until_it_is_used(tmp_path):
    root = fakes.class_folders(tmp_path / "photos")
    sound = {path: path.read_bytes() for path in root.rglob("*.jpg")}
    for path in sound:
        path.write_bytes(b"not a photo")
    data = FGVCDataModule(root, image_size=32, batch_size=4)
    model = SFINet(data.num_classes, width=16, **TINY)
    for path, content in sound.items():
        path.write_bytes(content)

    found = torch.cat(Trainer(**QUIET_TRAINER).predict(model, data))

    assert found.shape == (len(data.samples("test")), data.num_classes)


def test_targets_give_torchs_smoothed_and_weighted_losses():
    torch.manual_seed(0)
    logits, labels = torch.randn(6, 3), torch.tensor([0, 0, 0, 0, 1, 2])

    def loss(targets):
        return F.cross_entropy(logits, targets(None, labels)[1])

    smoothed = Targets(Options(label_smoothing=0.2), 3)
    torch.testing.assert_close(
        loss(smoothed), F.cross_entropy(logits, labels, label_smoothing=0.2)
    )
    balanced = Targets(Options(class_weights="balanced"), 3)
    balanced.balance(labels.tolist())
    torch.testing.assert_close(
        loss(balanced), F.cross_entropy(logits, labels, 1 / labels.bincount())
    )


@pytest.mark.parametrize("mix", ["mixup", "cutmix"])
def test_a_mixed_label_says_how_much_of_each_photo_is_shown(mix):
    torch.manual_seed(1)
    images = (
        torch.tensor([0, 200], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 3, 32, 32)
    )

    mixed, targets = Targets(Options(**{mix: 5.0}), 2)(images, torch.arange(2))

    assert mixed.dtype == torch.uint8 and 0 < targets[0, 1] < 1
    torch.testing.assert_close(
        mixed.float().mean((1, 2, 3)) / 200, targets[:, 1], atol=0.01, rtol=0
    )


class OwnSteps(Baseline):
    def training_step(self, batch, batch_idx):
        images, self.labels = batch
        return F.cross_entropy(self(images), self.labels)

    def validation_step(self, batch, batch_idx):
        self.log("val/mine", 1.0, batch_size=1)

    def on_validation_epoch_end(self):
        self.seen = self.scores.metrics["top1"]


def test_a_method_with_its_own_steps_keeps_its_scores_and_options():
    data = FGVCDataModule(image_size=32, generated_per_class=8, val_fraction=0.2)
    model, trainer = (
        OwnSteps(8, mixup=1.0, **TINY),
        Trainer(max_epochs=1, **QUIET_TRAINER),
    )

    trainer.fit(model, data)

    assert {"val/mine", "val/top1", "train/loss"} <= trainer.callback_metrics.keys()
    assert model.labels.shape == (data.batch_size, 8) and 0 <= model.seen <= 1
