import multiprocessing
import os
import shutil
import signal
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from fgvc_lightning.data import file_hashes, transforms
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.errors import UserError
from tests import fakes

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def make(tmp_path):
    root = fakes.cub(tmp_path / "set")

    def make(root=root, **options):
        options = {"image_size": 24, "cache_dir": str(tmp_path / "cache"), **options}
        return FGVCDataModule(str(root), **options)

    return make


def pixels(data):
    loaders = (data.train_dataloader(), data.test_dataloader())
    return torch.cat([batch.images for loader in loaders for batch in loader])


def entries(tmp_path):
    return [f for f in tmp_path.glob("cache/resized-*/*/*") if f.name != "lock"]


def forbid(*_):
    raise AssertionError("a photo was read again")


def test_the_cache_gives_the_same_pixels_without_decoding(make, tmp_path, monkeypatch):
    before = set(tmp_path.glob("set/**/*"))
    plain = pixels(make(cache=False, blur=0.5))
    assert not entries(tmp_path)
    assert torch.equal(pixels(make(blur=0.5)), plain)
    monkeypatch.setattr(transforms, "load_image", forbid)
    assert torch.equal(pixels(make(blur=0.5)), plain)
    assert set(tmp_path.glob("set/**/*")) == before


def test_a_change_that_keeps_size_and_date_is_noticed(make, monkeypatch):
    monkeypatch.setattr(file_hashes, "SETTLED_NS", 0)
    path = make().samples("test")[0].path
    fakes.picture(1).save(path, "BMP")
    old, status = path.read_bytes(), path.stat()
    fingerprint, shown = make().fingerprint(["test"]), pixels(make())
    with monkeypatch.context() as patch:
        patch.setattr(file_hashes, "_file_digest", forbid)
        assert make().fingerprint(["test"]) == fingerprint
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(old[:100] + bytes(len(old) - 100))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert make().fingerprint(["test"]) != fingerprint
    assert not torch.equal(pixels(make()), shown)
    assert torch.equal(pixels(make()), pixels(make(cache=False)))


def test_the_fingerprint_follows_the_data_and_not_its_place(make, tmp_path):
    moved = shutil.copytree(tmp_path / "set", tmp_path / "moved")
    original = make().fingerprint(["train", "val"])
    make(moved).samples("test")[0].path.write_bytes(b"another split")
    assert make(moved).fingerprint(["train", "val"]) == original
    assert make(val_fraction=0.3).fingerprint(["train", "val"]) != original
    labels = moved / "image_class_labels.txt"
    labels.write_text(labels.read_text().replace("1 1\n", "1 2\n", 1))
    assert make(moved).fingerprint(["train", "val"]) != original


def test_writers_share_the_cache_and_recover_from_a_killed_one(make, tmp_path):
    def write(killed):
        if killed:  # Between writing an entry and naming it.
            os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        make().prepare(["train", "test"])

    for kills in ([True], [False] * 3):
        writers = [FORK.Process(target=write, args=(killed,)) for killed in kills]
        for writer in writers:
            writer.start()
        for writer, killed in zip(writers, kills, strict=True):
            writer.join()
            assert writer.exitcode == (-signal.SIGKILL if killed else 0)
    assert len(entries(tmp_path)) == 18
    assert torch.equal(pixels(make()), pixels(make(cache=False)))


def test_a_cut_or_cleared_cache_changes_nothing(make, tmp_path):
    expected = pixels(make())
    entries(tmp_path)[0].write_bytes(b"cut")
    data = make()
    assert torch.equal(pixels(data), expected)
    assert len({entry.stat().st_size for entry in entries(tmp_path)}) == 1
    shutil.rmtree(tmp_path / "cache")
    assert torch.equal(pixels(data), expected)


def test_free_disk_is_checked_first(make, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(UserError, match=r"GB free.*--data\.cache false"):
        make().prepare(["train"])
    assert not entries(tmp_path)


def test_the_cache_may_not_lie_in_the_dataset(make, tmp_path):
    with pytest.raises(UserError, match="inside the dataset"):
        make(cache_dir=str(tmp_path / "set" / "cache"))


def zero_a_block(path):
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 512] = bytes(len(content[middle : middle + 512]))
    path.write_bytes(content)


@pytest.mark.parametrize("generated", [False, True])
def test_every_damaged_cache_file_is_made_again(make, generated, tmp_path, monkeypatch):
    monkeypatch.setattr(file_hashes, "SETTLED_NS", 0)
    if generated:
        cache = str(tmp_path / "cache")
        make = partial(
            FGVCDataModule, image_size=24, cache_dir=cache, generated_per_class=2
        )
    expected = pixels(make())
    stored = {entry: entry.read_bytes() for entry in entries(tmp_path)}
    for path in filter(Path.is_file, tmp_path.glob("cache/**/*")):
        zero_a_block(path)

    assert torch.equal(pixels(make()), expected)
    assert sum(entry.read_bytes() == stored[entry] for entry in stored) >= len(expected)
