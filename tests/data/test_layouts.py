"""Datasets as people really lay them out: read as meant, or refused with the cause."""

import shutil
import zipfile
from collections import Counter

import pytest

from fgvc_lightning.data.columns import Columns
from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.errors import UserError
from tests import fakes

CLASSES = ["auk", "gull"]
TRAIN = {("train", name): 2 for name in CLASSES}
BOTH = TRAIN | {("test", name): 2 for name in CLASSES}
ROWS = [(f"{name[0]}{n}", name) for name in CLASSES for n in range(2)]


def lay_out(root, *patterns):
    """Make each pattern's photos; `{c}` is the class, and `{p}` the photo's name."""
    paths = {root / x.format(c=c, p=p) for x in patterns for p, c in ROWS}
    fakes.placeholders(paths)
    return root


def table(path, header, row, *more):
    lines = [
        x.format(c=c, p=p, a=int(c == "auk"), g=int(c == "gull"))
        for x in (row, *more)
        for p, c in ROWS
    ]
    return fakes.write_lines(path, [header, *lines])


def counts(root, *options):
    index = read_dataset(root, *options)
    assert index.class_names == CLASSES
    return Counter(
        (split, index.class_names[sample.label])
        for split, samples in index.splits.items()
        for sample in samples
    )


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("train_set/{c} test_set/{c}", BOTH),
        ("TrainingData/{c} Testing-Images/{c}", BOTH),
        ("trainset/{c} testset/{c}", BOTH),
        ("seg_train/seg_train/{c} seg_test/seg_test/{c} seg_pred/seg_pred", BOTH),
        ("archive/train/images/{c} archive/test/images/{c}", BOTH),
        ("{c}/train {c}/test", BOTH),
        ("{c}/Training {c}/test_set", BOTH),
        ("train/{c} val/images test/unknown", TRAIN),
        ("train/{c} test/{c} test/unlabelled", BOTH),
        ("train/{c} test1", TRAIN),
        ("{c} test/{c}", BOTH),
        ("{c} again/{c}", TRAIN),
        ("train/{c}/images test/{c} test_old/{c}", BOTH),
    ],
)
def test_split_folders_by_any_usual_name(tmp_path, folders, expected):
    lay_out(tmp_path, *(folder + "/{p}.jpg" for folder in folders.split()))
    assert counts(tmp_path) == expected


def test_a_test_class_may_differ_in_case(tmp_path):
    lay_out(tmp_path, "train/{c}/{p}.jpg", "test/{c}/{p}.jpg")
    (tmp_path / "test/auk").rename(tmp_path / "test/Auk ")
    assert counts(tmp_path) == BOTH


def test_classes_may_be_kinds_of_train(tmp_path):
    names = ["freight_train", "passenger_train"]
    lay_out(tmp_path, *(f"{name}/{name[0]}-line/{{p}}.jpg" for name in names))
    assert read_dataset(tmp_path).class_names == names


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("lernen/{c} prüfen/{c}", "name them train, val and test"),
        ("a/train/{c} a/test/{c} b/train/{c} b/test/{c}", "several datasets"),
        ("train_a/{c} train_b/{c} test/{c}", "several folders for the train split"),
        ("train/{c} test/0 test/1", "are not the training classes"),
        ("train_images test_images", "holds no dataset"),
        ("train/images val/images", "holds no dataset"),
    ],
)
def test_an_unclear_layout_is_refused(tmp_path, folders, cause):
    lay_out(tmp_path, *(folder + "/{p}.jpg" for folder in folders.split()))
    with pytest.raises(UserError, match=cause):
        read_dataset(tmp_path)


def test_the_user_can_insist_on_class_folders(tmp_path):
    lay_out(tmp_path, "{c}/male/{p}.jpg", "{c}/female/{p}.jpg")
    assert counts(tmp_path, "folders") == dict.fromkeys(TRAIN, 4)


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("auk/all", "set"),
        ("auk/up", "."),
        ("auk/more", "set/gull"),
        ("all", "set"),
        ("latest", "set/auk"),
    ],
)
def test_a_link_adds_no_photo_twice(tmp_path, link, target):
    root = lay_out(tmp_path / "set", "{c}/{p}.jpg")
    (root / link).symlink_to(tmp_path / target)
    assert counts(root) == TRAIN


def test_a_class_may_be_a_link_to_another_disk(tmp_path):
    lay_out(tmp_path / "disk", "{c}/{p}.jpg")
    (tmp_path / "set/gull").mkdir(parents=True)
    (tmp_path / "set/auk").symlink_to(tmp_path / "disk/auk")
    (tmp_path / "set/gull/2026").symlink_to(tmp_path / "disk/gull")
    assert counts(tmp_path / "set") == TRAIN


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (
            "class id,filepaths,labels,data set",
            "{a},a/{p}.jpg,{c},train {a},b/{p}.jpg,{c},test",
        ),
        ("path,label,Usage", "a/{p}.jpg,{c},Training b/{p}.jpg,{c},PublicTest"),
        ("path,label,is_train", "a/{p}.jpg,{c},1 b/{p}.jpg,{c},0"),
        ("path,label", "train/{p}.jpg,{c} test/{p}.jpg,{c}"),
        (
            "filename,kingdom,class,order,species,split",
            "a/{p}.jpg,Animalia,Aves,x,{c},train b/{p}.jpg,Animalia,Aves,x,{c},test",
        ),
    ],
    ids=range(5),
)
def test_a_tables_columns_are_understood(tmp_path, header, rows):
    lay_out(
        tmp_path, *(f"{folder}/{{p}}.jpg" for folder in ("a", "b", "train", "test"))
    )
    assert counts(table(tmp_path / "t.csv", header, *rows.split())) == BOTH


def test_an_unclear_label_is_refused_until_it_is_named(tmp_path):
    lay_out(tmp_path, "{p}.jpg")
    path = table(tmp_path / "t.csv", "file,category,species", "{p}.jpg,bird,{c}")
    with pytest.raises(UserError, match=r"category.*--data\.label_column"):
        read_dataset(path)
    with pytest.raises(UserError, match="no column 'kind', only file, category"):
        read_dataset(path, None, Columns(label="kind"))
    assert counts(path, None, Columns(label="Species")) == TRAIN


@pytest.mark.parametrize("given", [".", "train.csv"])
@pytest.mark.parametrize(
    ("header", "row", "folder"),
    [
        ("image_id,label", "{p}.jpg,{c}", "train_images"),
        ("id,breed", "{p},{c}", "train"),
        ("Image,Id", "{p}.jpg,{c}", "train/train"),
        ("image_id,auk,gull", "{p},{a},{g}", "images"),
    ],
)
def test_a_competitions_layout(tmp_path, header, row, folder, given):
    lay_out(tmp_path, folder + "/{p}.jpg", "test_images/{p}.jpg")
    table(tmp_path / "train.csv", header, row)
    table(tmp_path / "sample_submission.csv", header, row)
    table(tmp_path / "test.csv", header.split(",")[0], "{p}")
    assert counts(tmp_path / given) == TRAIN
    files = [sample.path for sample in read_dataset(tmp_path / given).splits["train"]]
    assert {file.parent for file in files} == {tmp_path / folder}


@pytest.mark.parametrize(
    ("name", "header", "row", "below"),
    [
        ("metadata.csv", "file_name,label", "{p}.jpg,{c}", ""),
        ("metadata.csv", "file_name,label", "images/{p}.jpg,{c}", "images/"),
        ("metadata.jsonl", "", '{{"file_name": "{p}.jpg", "label": "{c}"}}', ""),
        ("_classes.csv", "filename, auk, gull, Unlabeled", "{p}.jpg, {a}, {g}, 0", ""),
    ],
)
def test_a_table_in_each_split(tmp_path, name, header, row, below):
    for split in ("train", "test"):
        lay_out(tmp_path / "export" / split, below + "{p}.jpg")
        table(tmp_path / "export" / split / name, header, row)
    assert counts(tmp_path) == counts(tmp_path / "export") == BOTH


def test_a_photo_with_two_classes_is_refused(tmp_path):
    lay_out(tmp_path, "{p}.jpg")
    path = table(tmp_path / "_classes.csv", "filename,auk,gull", "{p}.jpg,1,{g}")
    with pytest.raises(UserError, match="line 4: a photo can have one class"):
        read_dataset(path)


def test_a_table_beside_folders_must_agree_with_them(tmp_path):
    lay_out(tmp_path, "{c}/{p}.jpg")
    table(tmp_path / "labels.csv", "path,label", "{c}/{p}.jpg,{a}")
    assert counts(tmp_path) == TRAIN
    table(tmp_path / "labels.csv", "path,label", "{c}/{p}.jpg,{p}")
    with pytest.raises(UserError, match=r"--data\.dataset csv"):
        read_dataset(tmp_path)
    assert len(read_dataset(tmp_path, "csv").class_names) == 4


@pytest.mark.parametrize("kind", fakes.BENCHMARKS)
@pytest.mark.parametrize("lists", ["", "lists"])
def test_a_benchmark_doubled_or_with_its_lists_in_a_subfolder(tmp_path, kind, lists):
    root = fakes.BENCHMARKS[kind](tmp_path / "set" / "set")
    expected = read_dataset(root)
    for path in [*root.rglob("*.txt"), *root.rglob("*.mat")] if lists else []:
        (path.parent / lists).mkdir(exist_ok=True)
        shutil.move(path, path.parent / lists)
    for given in (tmp_path, root.parent, root):
        assert read_dataset(given) == expected


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.zip", "an archive"),
        ("a.tar.gz", "an archive"),
        ("a.XLSX", "a spreadsheet"),
        ("a.csv", "a zip archive or a workbook"),
    ],
)
def test_an_archive_or_a_workbook_is_told_what_it_is(tmp_path, name, cause):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("sheet", b"\xff\xfe")
    for given in (tmp_path / name, tmp_path):
        with pytest.raises(UserError, match=cause):
            read_dataset(given)


@pytest.mark.parametrize(
    ("name", "header"), [("meta.csv", "image_id,dx,age"), ("a.xlsx", "")]
)
def test_numbered_folders_beside_a_table_are_not_taken_for_classes(
    tmp_path, name, header
):
    lay_out(tmp_path, "part_1/{p}.jpg", "part_2/x{p}.jpg")
    table(tmp_path / name, header, "{p},{c},7", "x{p},{c},8")
    with pytest.raises(UserError, match=f"labels may be in {name}"):
        read_dataset(tmp_path)


def test_a_column_of_folders_tells_photos_of_one_name_apart(tmp_path):
    lay_out(tmp_path, "cam1/{p}.jpg", "cam2/{p}.jpg")
    rows = ("{p}.jpg,D:\\cam1,{c},train", "{p}.jpg,D:\\cam2,{c},test")
    assert (
        counts(table(tmp_path / "t.csv", "File,Directory,Species,set", *rows)) == BOTH
    )


@pytest.mark.parametrize(
    ("folder", "suffix", "header", "row"),
    [
        ("meta", "txt", "", "{c}/S{p}"),
        ("", "txt", "", "{c}/S{p}.jpg {a}"),
        ("splits", "csv", "path,label", "images/{c}/S{p}.jpg,{c}"),
    ],
)
def test_lists_beside_class_folders_give_the_split(
    tmp_path, folder, suffix, header, row
):
    for split in ("train", "test"):
        lay_out(tmp_path, f"images/{{c}}/{split[1]}{{p}}.jpg")
        table(
            tmp_path / folder / f"{split}.{suffix}", header, row.replace("S", split[1])
        )
    assert counts(tmp_path) == BOTH
