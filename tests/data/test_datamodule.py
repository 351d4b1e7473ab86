import multiprocessing
import os
import random
import signal
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
import torch
from pytorch_lightning import LightningModule, Trainer

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.transforms import Augmentation, evaluation_pixels
from fgvc_lightning.errors import UserError
from tests import fakes


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return fakes.cub(tmp_path_factory.mktemp("cub"), train=7, test=3)


def module(root, rank=0, world_size=1, seed=0, first_epoch=0, **options):
    data = FGVCDataModule(str(root), **{"image_size": 24, "batch_size": 4, **options})
    data.seed, data.first_epoch = seed, first_epoch
    strategy = SimpleNamespace(root_device=torch.device("cpu"))
    data.trainer = SimpleNamespace(
        global_rank=rank,
        world_size=world_size,
        strategy=strategy,
        lightning_module=None,
    )
    return data


def epoch(root, **options):
    return [
        b.images
        for b in module(root, blur=0.3, sharpen=0.3, **options).train_dataloader()
    ]


def same(batches, others):
    return torch.equal(torch.stack(batches), torch.stack(others))


def test_global_batches_do_not_depend_on_processes_or_workers(root):
    alone = epoch(root)
    assert [batch.shape for batch in alone] == [(4, 3, 24, 24)] * 5
    ranks = [epoch(root, rank=rank, world_size=2) for rank in range(2)]
    assert same([torch.cat(parts) for parts in zip(*ranks, strict=True)], alone)
    assert same(epoch(root, num_workers=2), alone)
    assert not same(epoch(root, seed=1), alone)
    assert not same(epoch(root, first_epoch=1), alone)


def test_loading_leaves_the_global_generators_alone(root):
    states = torch.get_rng_state(), random.getstate()
    epoch(root)
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1] == random.getstate()


class Recorder(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.seen = []

    def training_step(self, batch):
        self.seen.append(batch.images)
        return self.weight**2

    def configure_optimizers(self):
        # Builds the loader before a checkpoint's progress is restored.
        return torch.optim.SGD(
            [self.weight], 1 / self.trainer.estimated_stepping_batches
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_resumed_fit_sees_the_batches_of_an_unbroken_one(root, tmp_path, workers):
    def fit(epochs, first_epoch=0, checkpoint=None):
        model = Recorder()
        trainer = Trainer(
            max_epochs=epochs,
            accelerator="cpu",
            barebones=True,
            use_distributed_sampler=False,
        )
        data = module(root, first_epoch=first_epoch, num_workers=workers)
        trainer.fit(model, datamodule=data, ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        return model.seen

    unbroken = fit(3)
    assert not same(unbroken[:5], unbroken[5:10])
    assert same(fit(1) + fit(3, 1, tmp_path / "last.ckpt"), unbroken)


@pytest.mark.parametrize("world_size", [1, 2, 4])
def test_evaluation_sees_each_photo_once_as_predict_would(root, world_size):
    seen = []
    for rank in range(world_size):
        data = module(root, rank, world_size)
        for batch in data.test_dataloader():
            for pixels, label, index in zip(*batch, batch.indices, strict=True):
                sample = data.samples("test")[index]
                assert label == sample.label
                assert torch.equal(
                    pixels, evaluation_pixels(sample.path, **data.preprocessing)
                )
                seen.append(int(index))
    assert sorted(seen) == list(range(9))


def test_augmentation_reaches_every_crop_and_both_sides():
    pixels = torch.arange(25, dtype=torch.uint8).view(1, 5, 5).repeat(3, 1, 1)
    crops = [Augmentation()(pixels, 3, random.Random(n)) for n in range(300)]
    assert len({tuple(crop.flatten().tolist()) for crop in crops}) == 3 * 3 * 2
    noise = pixels * 97
    plain = Augmentation()(noise, 5, random.Random(0))
    for changed in (Augmentation(blur=1), Augmentation(sharpen=1)):
        assert not torch.equal(changed(noise, 5, random.Random(0)), plain)


@pytest.mark.parametrize("cache", [True, False])
def test_fit_opens_no_test_photo_and_a_broken_one_is_named(tmp_path, cache):
    data = module(fakes.cub(tmp_path), val_fraction=0.3, cache=cache)
    for sample in data.samples("test"):
        sample.path.unlink()
    data = module(tmp_path, val_fraction=0.3, cache=cache)
    data.setup("fit")
    assert len(list(data.val_dataloader())) == 1
    with pytest.raises(UserError, match=r"missing photos \(6\)"):
        data.setup("test")
    data.samples("train")[0].path.write_bytes(b"broken")
    with pytest.raises(UserError, match=data.samples("train")[0].name):
        module(tmp_path, cache=cache).setup("fit")


@pytest.mark.parametrize("splits", [("test",), ("",)])
def test_another_folder_is_tested_whole_with_the_models_labels(tmp_path, splits):
    fakes.class_folders(tmp_path, ("auk", "tern"), per_class=2, splits=splits)
    data = module(tmp_path, test_fraction=1.0)
    with pytest.raises(UserError, match="does not know: tern"):
        data.use_classes(["auk", "gull"])
    data.use_classes(["tern", "gull", "auk"])
    assert data.num_classes == 3
    assert next(iter(data.test_dataloader())).labels.tolist() == [2, 2, 0, 0]
    with pytest.raises(UserError, match="no training photos"):
        data.setup("fit")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 22}, "more than the 21 training photos"),
        ({"world_size": 3}, "does not divide among 3"),
        ({"world_size": 4, "val_fraction": 0.1}, "val split has 3 photos"),
        ({"resize_size": 23}, "resize_size must be from 24"),
        ({"val_fraction": 20}, "val_fraction must be from 0"),
        ({"blur": float("nan")}, "blur must be"),
        ({"dataset": "birds"}, "must be one of"),
        ({"dataset": "cars"}, "holds cub"),
    ],
)
def test_bad_settings_are_refused(root, options, message):
    with pytest.raises(UserError, match=message):
        module(root, **options).train_dataloader()


@pytest.mark.parametrize(("size", "resized"), [(384, 510), (448, 600), (224, 298)])
def test_the_default_resize(root, size, resized):
    assert module(root, image_size=size).preprocessing["resize_size"] == resized


def test_workers_die_with_their_parent(root):
    fork = multiprocessing.get_context("fork")
    started = fork.Event()

    def train():
        batches = iter(module(root, num_workers=2).train_dataloader())
        next(batches)
        started.set()
        signal.pause()

    parent = fork.Process(target=train)
    parent.start()
    try:
        assert started.wait(60)
        workers = psutil.Process(parent.pid).children()
    finally:
        os.kill(parent.pid, signal.SIGKILL)
    assert len(workers) == 2
    deadline = time.monotonic() + 60
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            while worker.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)
    parent.join()


def test_generated_birds_repeat_and_survive_every_crop(tmp_path):
    one, other = (
        FGVCDataModule(
            generated_classes=3, generated_per_class=4, cache_dir=str(folder)
        )
        for folder in (tmp_path / "a", tmp_path / "b")
    )
    assert (one.kind, one.num_classes, one.superclasses) == ("generated", 3, {})
    assert [len(one.samples(split)) for split in ("train", "test")] == [12, 6]
    assert one.fingerprint(["train", "test"]) == other.fingerprint(["train", "test"])
    assert one.val_dataloader() == []
    margin = 128 * (1 - 384 / 510)
    for x, y, width, height in (sample.box for sample in one.samples("train")):
        assert min(x, y) >= margin and max(x + width, y + height) <= 128 - margin
