import shutil
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.samples import SPLITS, Sample
from fgvc_lightning.data.splitting import hold_out
from fgvc_lightning.errors import UserError
from tests import fakes


def sides(root, **options):
    data = FGVCDataModule(str(root), **options)
    return {s.name: split for split in SPLITS for s in data.samples(split)}


def test_splits_are_stratified_and_follow_their_own_seed(tmp_path):
    root = fakes.class_folders(tmp_path / "a", ("auk", "gull"), per_class=20)
    made = sides(root, val_fraction=0.25)
    assert Counter((name[0], split) for name, split in made.items()) == {
        (initial, split): count
        for initial in "ag"
        for split, count in zip(SPLITS, (12, 4, 4), strict=True)
    }
    assert sides(shutil.copytree(root, tmp_path / "b"), val_fraction=0.25) == made
    assert sides(root, val_fraction=0.25, split_seed=1) != made
    without_val = {name: split.replace("val", "train") for name, split in made.items()}
    assert sides(root) == without_val


@settings(deadline=None, derandomize=True, max_examples=150)
@given(
    photos=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1),
    fraction=st.floats(0.01, 0.99),
)
def test_units_stay_whole_and_every_class_keeps_a_training_photo(photos, fraction):
    samples = [Sample("", str(i), label) for i, (label, _) in enumerate(photos)]
    groups = {group for _, group in photos}
    units = [[i for i, photo in enumerate(photos) if photo[1] == g] for g in groups]
    held = hold_out(samples, units, fraction, "seed")
    assert all(held.isdisjoint(unit) or held.issuperset(unit) for unit in units)
    kept = {sample.label for i, sample in enumerate(samples) if i not in held}
    assert kept == {sample.label for sample in samples}


@pytest.mark.parametrize("group", ["{kind} {pair}", "site {pair}"])
def test_a_group_stays_on_one_side(tmp_path, group):
    fakes.class_folders(tmp_path)
    groups = {
        f"{kind}/{n}.jpg": group.format(kind=kind, pair=n // 2)
        for kind in ("auk", "gull", "tern")
        for n in range(6)
    }
    rows = [f"{name},{name[0]},{group}" for name, group in groups.items()]
    table = fakes.write_lines(tmp_path / "t.csv", ["path,label,group", *rows])
    made = sides(table, val_fraction=0.1, test_fraction=0.1)
    assert Counter(made.values()) == dict.fromkeys(SPLITS, 6)
    placed = {(group, made[name]) for name, group in groups.items()}
    assert len(placed) == len(set(groups.values()))


COPIERS = {
    "same": shutil.copy,
    "smaller": lambda a, b: Image.open(a).resize((30, 25)).save(b, quality=85),
    "mirrored": lambda a, b: ImageOps.mirror(Image.open(a)).save(b),
    "turned": lambda a, b: Image.open(a).rotate(90, expand=True).save(b),
    "grey": lambda a, b: Image.open(a).convert("L").save(b),
}


@pytest.mark.parametrize("how", COPIERS)
def test_no_photo_is_held_out_from_its_copy(tmp_path, how):
    originals = list(fakes.class_folders(tmp_path).glob("*/*"))
    for path in originals:
        COPIERS[how](path, f"{path}.copy.jpg")
    made = sides(tmp_path, val_fraction=0.2)
    assert Counter(made.values()) == {"train": 24, "val": 6, "test": 6}
    assert all(
        split == made[name.removesuffix(".copy.jpg")] for name, split in made.items()
    )


def test_a_shared_backdrop_is_not_copying(tmp_path):
    for label, name in enumerate(("auk", "gull")):
        (tmp_path / name).mkdir()
        for n in range(10):
            pixels = np.array(fakes.picture(label))
            pixels[n, n] = 0
            Image.fromarray(pixels).save(tmp_path / name / f"{n}.png")
    assert Counter(sides(tmp_path).values()) == {"train": 16, "test": 4}


def test_a_given_validation_split_loses_only_its_copies(tmp_path):
    fakes.class_folders(tmp_path, splits=SPLITS)
    shutil.copy(tmp_path / "train/auk/0.jpg", tmp_path / "val/auk/again.jpg")
    data = FGVCDataModule(str(tmp_path), val_fraction=0.5)
    assert [len(data.samples(split)) for split in SPLITS] == [18, 18, 18]
    assert data.warnings[0].endswith("training photos (1): val/auk/again.jpg")


def test_a_split_that_cannot_be_made_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"test_fraction 0\.2 can hold out nothing"):
        sides(fakes.class_folders(tmp_path, per_class=1))


def assert_bursts_are_whole(made):
    bursts = {name.rpartition("-")[0] for name in made}
    assert len(
        {(name.rpartition("-")[0], split) for name, split in made.items()}
    ) == len(bursts)
    assert set(made.values()) == set(SPLITS)


def save_burst(scene, stem, step, upwards):
    stem.parent.mkdir(exist_ok=True)
    width, height = scene.size
    for frame in range(3):
        x, y = frame * step * width * 0.9, frame * step * height * 0.9 * upwards
        box = (x, y, x + 0.9 * width, y + 0.9 * height)
        scene.crop(tuple(map(round, box))).save(f"{stem}-{frame}.jpg")


@pytest.mark.parametrize(("step", "upwards"), [(0.01, 0), (0.04, 0), (0.03, 1)])
def test_a_burst_stays_on_one_side(tmp_path, step, upwards):
    for label, name in enumerate(("auk", "gull")):
        for n in range(10):
            scene = fakes.picture(10 * label + n, label, (200, 150))
            save_burst(scene, tmp_path / name / str(n), step, upwards)
    made = sides(tmp_path, val_fraction=0.2)
    assert_bursts_are_whole(made)
    assert Counter(made.values())["test"] == 12


def test_a_burst_of_a_real_photo_stays_on_one_side(real_data, tmp_path):
    for folder in sorted(real_data.glob("cub27/*/images/*"))[:6]:
        for n, path in enumerate(sorted(folder.iterdir())[:10]):
            scene = Image.open(path).convert("RGB")
            save_burst(scene, tmp_path / folder.name / str(n), 0.01 + 0.01 * (n % 4), 0)
    assert_bursts_are_whole(sides(tmp_path, val_fraction=0.2))


@pytest.mark.parametrize(("cameras", "together"), [("AAA", True), ("ABC", False)])
def test_one_cameras_photos_of_one_moment_stay_on_one_side(tmp_path, cameras, together):
    for label, name in enumerate(("auk", "gull")):
        (tmp_path / name).mkdir()
        for n in range(30):
            burst, frame = divmod(n, 3)
            exif = Image.Exif()
            exif[ExifTags.Base.Model] = cameras[frame]
            taken = f"2026:05:01 10:{burst:02}:{2 * frame:02}"
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
            path = tmp_path / name / f"{burst}-{frame}.jpg"
            fakes.picture(30 * label + n, label).save(path, exif=exif)
    made = sides(tmp_path, val_fraction=0.2)
    with nullcontext() if together else pytest.raises(AssertionError):
        assert_bursts_are_whole(made)
