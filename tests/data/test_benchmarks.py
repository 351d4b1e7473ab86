import shutil
from collections import Counter
from functools import partial

import pytest
from scipy.io import loadmat

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.data.superclasses import read_superclasses
from fgvc_lightning.errors import UserError
from tests import fakes

LAYOUTS = [
    *fakes.BENCHMARKS.items(),
    ("cars", partial(fakes.cars, layout="doubled")),
    ("cars", partial(fakes.cars, layout="car_ims")),
]


def counts(index):
    return len(index.class_names), len(index.splits["train"]), len(index.splits["test"])


@pytest.mark.parametrize(("kind", "make"), LAYOUTS)
def test_each_layout_is_recognised_also_from_the_folder_above(tmp_path, kind, make):
    root = make(tmp_path / "unpacked")
    index = read_dataset(root)
    assert index == read_dataset(tmp_path)
    assert (index.kind, counts(index), index.warnings) == (kind, (3, 12, 6), [])
    assert [sample.label for sample in index.splits["test"]] == [0, 0, 1, 1, 2, 2]
    for sample in index.splits["train"] + index.splits["test"]:
        assert sample.path == index.root / sample.name and sample.path.is_file()
        assert sample.box == (None if kind == "dogs" else (8, 6, 30, 24))


def test_the_kind_chooses_among_several_benchmarks(tmp_path):
    fakes.cub(tmp_path / "a")
    fakes.dogs(tmp_path / "b")
    with pytest.raises(UserError, match=r"cub in .*dogs in"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, "dogs").root == tmp_path / "b"


def test_cars_in_class_folders(tmp_path):
    fakes.class_folders(tmp_path / "car_data" / "car_data", splits=("train", "test"))
    index = read_dataset(tmp_path, "cars")
    assert (index.kind, counts(index)) == ("cars", (3, 18, 18))


@pytest.mark.parametrize(
    ("remove", "message"),
    [
        ("cars_test_annos_withlabels.mat", "lacks cars_test_annos_withlabels.mat"),
        ("cars_test/00002.jpg", "1 are missing .*cars_test/00002.jpg"),
    ],
)
def test_a_mismatched_cars_mirror_is_refused(tmp_path, remove, message):
    (fakes.cars(tmp_path) / remove).unlink()
    with pytest.raises(UserError, match=message):
        read_dataset(tmp_path)


def test_no_aircraft_batch_shows_the_banner(tmp_path):
    root = str(fakes.aircraft(tmp_path))
    data = FGVCDataModule(root, image_size=32, resize_size=32)
    assert data.class_names == ["707-320", "F/A-18", "Cessna 172"]
    assert data.preprocessing["crop_bottom"] == 20
    for loader in (data.train_dataloader(), data.test_dataloader()):
        assert next(iter(loader)).images.amin(dim=1).max() < 200


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("images.txt", "", "images.txt is empty"),
        ("images.txt", "1 a.jpg\n1 b.jpg", "images.txt, line 2"),
        ("image_class_labels.txt", "1 1", "labels.txt has no line for '2'"),
        ("classes.txt", "1 a\n2 b", "classes.txt has no line for '3'"),
        ("classes.txt", "1 a\n2 a\n3 b", "two classes alike: a"),
        ("train_test_split.txt", "1 yes", "expected 0 or 1 for 1"),
        ("bounding_boxes.txt", "1 1 2 3", "four numbers for 1"),
    ],
)
def test_a_damaged_list_is_named(tmp_path, file, content, message):
    (fakes.cub(tmp_path) / file).write_text(content)
    with pytest.raises(UserError, match=message):
        read_dataset(tmp_path)


def test_a_damaged_mat_file_is_named(tmp_path):
    (fakes.dogs(tmp_path) / "test_list.mat").write_text("<html>Not found</html>")
    with pytest.raises(UserError, match=r"cannot read .*test_list\.mat"):
        read_dataset(tmp_path)


def test_lists_saved_on_windows_read_the_same(tmp_path):
    clean = read_dataset(fakes.cub(tmp_path))
    for file in tmp_path.glob("*.txt"):
        text = file.read_text().replace("/", "\\").replace("\n", " \r\n\r\n")
        file.write_bytes(text.encode("utf-8-sig"))
    assert read_dataset(tmp_path) == clean


def test_generic_classes(tmp_path):
    gulls = dict.fromkeys(fakes.BIRDS[1:], "Gull")
    assert read_dataset(fakes.cub(tmp_path / "a")).superclasses == gulls
    groups = read_dataset(fakes.nabirds(tmp_path / "b")).superclasses
    assert list(groups.values()) == ["Ducks", "Ducks", "Hawks"]


def test_a_users_own_generic_classes(tmp_path):
    file = fakes.write_lines(tmp_path / "g.csv", ["Group;Class", "sea;NA", "sea;007"])
    assert read_superclasses(file, ["007", "NA", "x"]) == {"NA": "sea", "007": "sea"}
    with pytest.raises(UserError, match="line 3: '007' is not a class"):
        read_superclasses(file, ["7", "NA"])


@pytest.fixture
def official(real_data, tmp_path):
    """Copy a benchmark's real annotation files, to put photos beside them."""
    return lambda name: shutil.copytree(real_data / "metadata" / name, tmp_path / "set")


def second_column(file):
    return [line.split()[1] for line in file.read_text().splitlines()]


def assert_official(root, kind, expected):
    index = read_dataset(root)
    assert (index.kind, counts(index), index.warnings) == (kind, expected, [])
    for split in ("train", "test"):
        assert {s.label for s in index.splits[split]} == set(range(expected[0]))
        assert all(sample.path.is_file() for sample in index.splits[split])
    return index


def test_official_cub(official):
    root = official("cub")
    fakes.placeholders(root / "images" / f for f in second_column(root / "images.txt"))
    index = assert_official(root, "cub", (200, 5994, 5794))
    table_iv = {
        "Flycatcher": (36, 42), "Gull": (58, 65), "Kingfisher": (78, 82),
        "Sparrow": (112, 132), "Tern": (140, 146), "Vireo": (150, 156),
        "Warbler": (157, 181), "Woodpecker": (186, 191), "Wren": (192, 198),
    }  # fmt: skip
    assert index.superclasses == {
        name: group
        for group, (first, last) in table_iv.items()
        for name in index.class_names[first : last + 1]
    }


def test_official_nabirds(official):
    root = official("nabirds")
    fakes.placeholders(root / "images" / f for f in second_column(root / "images.txt"))
    index = assert_official(root, "nabirds", (555, 23929, 24633))
    assert index.superclasses["Mallard (Breeding male)"] == "Ducks, Geese, and Swans"
    assert len(index.superclasses) == 555 and "Birds" not in index.superclasses.values()


def test_official_cars(official):
    root = official("cars")
    for folder, count in (("cars_train", 8144), ("cars_test", 8041)):
        fakes.placeholders(root / folder / f"{n + 1:05}.jpg" for n in range(count))
    index = assert_official(root, "cars", (196, 8144, 8041))
    truth = (root / "devkit" / "train_perfect_preds.txt").read_text().split()
    assert [str(sample.label + 1) for sample in index.splits["train"]] == truth
    assert index.class_names[173] == "Ram C/V Cargo Van Minivan 2012"


def test_official_aircraft(official):
    root = official("aircraft/reconstructed")
    lists = [root / f"images_variant_{split}.txt" for split in ("trainval", "test")]
    ids = [line[:7] for file in lists for line in file.read_text().splitlines()]
    fakes.placeholders(root / "images" / f"{key}.jpg" for key in ids)
    assert "F/A-18" in assert_official(root, "aircraft", (100, 6667, 3333)).class_names


def test_official_dogs(official):
    root = official("dogs/hawkeye")
    for split, source in (("train", "train.txt"), ("test", "val.txt")):
        rows = [line.split() for line in (root / source).read_text().splitlines()]
        files, labels = [row[1] for row in rows], [int(row[0]) + 1 for row in rows]
        fakes.dog_list(root / f"{split}_list.mat", files, labels)
        fakes.placeholders(root / "Images" / file for file in files)
    assert loadmat(root / "train_list.mat")["file_list"].shape == (12000, 1)
    index = assert_official(root, "dogs", (120, 12000, 8580))
    assert set(Counter(s.label for s in index.splits["train"]).values()) == {100}
