import csv
import unicodedata

import pytest

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.errors import UserError
from tests import fakes

NAMES = [
    "007",
    "7",
    "1.50",
    "NA",
    "None",
    "nan",
    "-1",
    "=1+1",
    "Mésange",
    "柴犬",
    'a, "b"',
]
TABLE = """path,label,split
auk/0.jpg,Petit pingouin,train
auk/1.jpg,Petit pingouin,val
gull/0.jpg,Goéland,train
gull/1.jpg,Goéland,test
"""


def sizes(index):
    return [len(samples) for samples in index.splits.values()]


def labelled(data):
    return {
        (split, sample.file, data.class_names[sample.label])
        for split in ("train", "val", "test")
        for sample in data.samples(split)
    }


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return fakes.class_folders(tmp_path_factory.mktemp("photos"))


def read_table(photos, content):
    path = photos / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_dataset(path)


def test_names_survive_folders_and_the_recorded_split(tmp_path):
    root = fakes.class_folders(tmp_path / "set", NAMES, per_class=4)
    data = FGVCDataModule(str(root), val_fraction=0.25)
    assert data.class_names == sorted(NAMES)
    data.write_split(tmp_path / "split.csv")
    again = FGVCDataModule(str(tmp_path / "split.csv"), split_seed=5)
    assert labelled(again) == labelled(data)


def test_names_in_a_csv_stay_as_typed(photos):
    names = [*NAMES, "F/A-18", "true", "1e3"]
    with (photos / "names.csv").open("w", encoding="utf-8", newline="") as file:
        rows = zip(sorted(photos.glob("*/*.jpg")), names, strict=False)
        csv.writer(file).writerows([("path", "label"), *rows])
    index = read_dataset(photos / "names.csv")
    assert [index.class_names[s.label] for s in index.splits["train"]] == names


@pytest.mark.parametrize(
    "saved",
    [
        TABLE.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace(",", "\t").encode("utf-16"),
        TABLE.replace(",", " , ").replace("\n", "\r"),
        TABLE.replace("/", "\\").replace("train", "Training"),
        TABLE.replace("path,label,split", "File name,Species,SPLIT"),
        TABLE.replace("\n", ",\n,,,\n \n"),
        TABLE.replace(" ", "\N{NO-BREAK SPACE}"),
        unicodedata.normalize("NFD", TABLE),
        f"sep=,\nOur photos, 2026\n\n{TABLE}",
    ],
    ids=range(9),
)
def test_a_csv_reads_the_same_however_it_was_saved(photos, saved):
    clean = read_table(photos, TABLE)
    assert (clean.class_names, sizes(clean)) == (
        ["Goéland", "Petit pingouin"],
        [2, 1, 1],
    )
    assert read_table(photos, saved) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "header row"),
        ("path,label\n", "lists no photos"),
        (TABLE.encode("cp1252"), "save it as"),
        (TABLE + "auk/9.jpg,a,train", "line 6: no photo 'auk/9.jpg'"),
        (TABLE + "auk/2.jpg,,train", "line 6: the label is empty"),
        (TABLE + "auk/2.jpg,a,1", "line 6: the split must be"),
        (TABLE + "auk/2.jpg,a", "line 6: the split is empty"),
        (TABLE + "auk/2.jpg,a,b,train", "line 6: too many values"),
        (TABLE + 'auk/2.jpg,"a,train\n', "line 6: unexpected end"),
        (TABLE + "./auk/0.jpg,Petit pingouin,test", "line 6: .* is listed above"),
    ],
    ids=range(10),
)
def test_a_bad_csv_is_refused_with_its_line(photos, content, message):
    with pytest.raises(UserError, match=message):
        read_table(photos, content)


def test_split_folders_and_what_is_left_out(tmp_path):
    fakes.class_folders(tmp_path, splits=("Train", "valid", "test"), per_class=2)
    fakes.photo(tmp_path / "Train" / "auk" / "spring" / "deep.jpg", 90)
    fakes.photo(tmp_path / "Train" / "loose.jpg", 91)
    fakes.photo(tmp_path / "Train" / ".ipynb_checkpoints" / "a.jpg", 92)
    fakes.photo(tmp_path / "unsorted" / "b.jpg", 93)
    (tmp_path / "test" / "dodo").mkdir()
    index = read_dataset(tmp_path)
    assert (index.class_names, sizes(index)) == (["auk", "gull", "tern"], [7, 6, 6])
    assert index.warnings == [
        "empty classes, which are left out (1): dodo",
        "ignored, as not photos in a class folder (2): Train/loose.jpg, unsorted/",
    ]


def test_a_class_may_be_called_train(tmp_path):
    root = fakes.class_folders(tmp_path, ("bus", "train"))
    assert read_dataset(root).class_names == ["bus", "train"]


@pytest.mark.parametrize("files", [[], ["a.jpg"], ["train/a.jpg", "test/b.jpg"]])
def test_photos_without_classes_are_refused(tmp_path, files):
    for name in files:
        fakes.photo(tmp_path / name, 0)
    with pytest.raises(UserError, match="holds no dataset"):
        read_dataset(tmp_path)


def test_thin_and_misspelt_classes_are_reported(tmp_path):
    fakes.class_folders(tmp_path, splits=("train", "test"))
    fakes.photo(tmp_path / "train" / "dodo" / "0.jpg", 90)
    fakes.photo(tmp_path / "train" / "Dodo " / "0.jpg", 91)
    assert FGVCDataModule(str(tmp_path)).warnings == [
        "separate classes that differ only in case or spacing (1): 'Dodo ' and 'dodo'",
        "classes with no test photo (2): Dodo , dodo",
        "rare classes, with fewer than 5 training photos (2): Dodo , dodo",
    ]
