from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch

from fgvc_lightning.backbones import store
from fgvc_lightning.backbones.adapter import Backbone
from tests.models import photos

IMAGES = photos(6)[0]


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    monkeypatch.setattr(store, "usable_cores", torch.get_num_threads)


def frozen(cache, seed=0, name="test_vit", memory=0, **options):
    """A backbone with a store, and a list of the batch sizes that it really ran."""
    torch.manual_seed(seed)
    backbone = Backbone(name, 64, pretrained=False, frozen=True, **options)
    backbone.remember_in(cache, memory)
    passes, tap = [], backbone.tap
    backbone.tap = lambda model, images: (
        passes.append(len(images)) or tap(model, images)
    )
    return backbone, passes


def entries(cache):
    return sorted((cache / "stages-v2").iterdir())


@pytest.mark.parametrize("name", ["test_vit", "tiny_resnet", "swin_narrow"])
@pytest.mark.parametrize("mixed", [False, True])
def test_each_crop_is_computed_once_and_comes_back_the_same(tmp_path, name, mixed):
    plain = frozen(None, name=name)[0]
    (first, _), (second, passes) = (frozen(tmp_path, name=name) for _ in range(2))

    with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
        first(IMAGES[:4])
        found, expected = second(IMAGES.flip(0)), plain(IMAGES.flip(0))

    assert passes == [2]
    torch.testing.assert_close(found, expected)


def test_a_final_norm_shares_the_entries(tmp_path):
    frozen(tmp_path, name="swin_narrow")[0](IMAGES)
    normed, passes = frozen(tmp_path, name="swin_narrow", final_norm=True)
    plain = frozen(None, name="swin_narrow", final_norm=True)[0]

    torch.testing.assert_close(normed(IMAGES), plain(IMAGES))
    assert not passes


def test_other_weights_pooling_precision_or_pixels_never_reuse_an_entry(tmp_path):
    backbone, passes = frozen(tmp_path)
    backbone(IMAGES)
    changed = IMAGES.clone()
    changed[0, 0, 0, 0] += 1

    backbone(changed)
    with torch.autocast("cpu", torch.bfloat16):
        backbone(IMAGES)

    assert passes == [6, 1, 6]
    for other, passes in (frozen(tmp_path, seed=1), frozen(tmp_path, finest_stride=32)):
        other(IMAGES)
        assert passes == [6]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:-1], lambda b: bytes(4096) + b[4096:]],
    ids=["cut", "zeroed"],
)
def test_a_damaged_entry_is_computed_again(tmp_path, damage):
    backbone, passes = frozen(tmp_path)
    expected = backbone(IMAGES)
    entry = entries(tmp_path)[0]
    entry.write_bytes(damage(entry.read_bytes()))

    torch.testing.assert_close(backbone(IMAGES), expected)
    backbone(IMAGES)

    assert passes == [6, 1]


def test_the_store_keeps_its_limit_and_drops_what_was_used_least_lately(
    tmp_path, monkeypatch
):
    frozen(tmp_path)[0](IMAGES[:1])
    monkeypatch.setattr(store, "MAX_BYTES", 4 * entries(tmp_path)[0].stat().st_size)
    frozen(tmp_path)[0](IMAGES)
    assert len(entries(tmp_path)) == 4
    for entry in entries(tmp_path):
        store.os.utime(entry, (0, 0))

    backbone, passes = frozen(tmp_path)
    for batch in (IMAGES[:2], IMAGES[4:], IMAGES[[0, 1, 4, 5]]):
        backbone(batch)

    assert passes == [2]
    assert len(entries(tmp_path)) == 4


def test_a_store_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "stages-v2").touch()

    torch.testing.assert_close(frozen(tmp_path)[0](IMAGES), frozen(None)[0](IMAGES))


def test_other_code_never_reuses_an_entry(tmp_path, monkeypatch):
    frozen(tmp_path)[0](IMAGES)
    monkeypatch.setattr("fgvc_lightning.code_version.version", lambda part: "edited")

    backbone, passes = frozen(tmp_path)
    backbone(IMAGES)

    assert passes == [6]


def test_what_overflows_the_disk_stays_in_memory_as_far_as_allowed(
    tmp_path, monkeypatch
):
    frozen(tmp_path)[0](IMAGES[:1])
    size = entries(tmp_path)[0].stat().st_size
    monkeypatch.setattr(store, "MAX_BYTES", 2 * size)
    backbone, passes = frozen(tmp_path, memory=3 * size)

    first, again = backbone(IMAGES), backbone(IMAGES)

    assert passes == [5, 1]
    torch.testing.assert_close(again, first)


def test_two_runs_that_meet_the_same_batch_each_compute_half(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "usable_cores", lambda: 2 * torch.get_num_threads())
    runs, both_at_work = [frozen(tmp_path) for _ in range(2)], Barrier(2, timeout=30)

    def meet(*_):
        both_at_work.wait()

    for backbone, _ in runs:
        backbone.model.patch_embed.register_forward_pre_hook(meet)

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda run: run[0](IMAGES), runs))

    assert [passes for _, passes in runs] == [[3], [3]]
    torch.testing.assert_close(found, [frozen(None)[0](IMAGES)] * 2)
