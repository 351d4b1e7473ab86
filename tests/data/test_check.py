import shutil

from PIL import Image

from fgvc_lightning.cli.main import main
from fgvc_lightning.files import read_csv
from tests import fakes


def test_a_clean_dataset_is_counted(tmp_path, capsys):
    root = fakes.class_folders(tmp_path, ("007", "1.50"), splits=("train", "test"))
    assert main(["data", "check", str(root)]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["007", "6", "6"] in rows and ["1.50", "6", "6"] in rows
    assert ["all", "2", "classes", "12", "12"] in rows


def test_every_problem_is_reported(tmp_path, capsys):
    classes = ("auk", "<b>gull")
    root = fakes.class_folders(tmp_path / "set", classes, splits=("train", "test"))
    (root / "train" / "dodo").mkdir()
    (root / "test/auk/0.jpg").write_bytes(b"")
    (root / "test/auk/gone.jpg").symlink_to("nowhere")
    shutil.copy(root / "train/auk/1.jpg", root / "test/auk/same.jpg")
    shutil.copy(root / "train/auk/2.jpg", root / "train/<b>gull/mislabelled.jpg")
    Image.open(root / "train/auk/3.jpg").resize((96, 80)).save(
        root / "test/auk/big.png"
    )

    assert main(["data", "check", str(root), "--out", str(tmp_path / "out")]) == 1

    assert "empty classes, which are left out (1): dodo" in capsys.readouterr().out
    found = {}
    for row in read_csv(tmp_path / "out" / "problems.csv"):
        found.setdefault(row["kind"], []).append(row["path"])
    assert found == {
        "unreadable": ["test/auk/0.jpg", "test/auk/gone.jpg"],
        "duplicates across splits": ["train/auk/1.jpg", "test/auk/same.jpg"],
        "near-duplicates across splits": ["train/auk/3.jpg", "test/auk/big.png"],
        "duplicates with different labels": [
            "train/<b>gull/mislabelled.jpg",
            "train/auk/2.jpg",
        ],
    }
    sheet = (tmp_path / "out" / "contact-sheet.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;gull" in sheet and "<b>gull" not in sheet
    assert sheet.count("data:image/jpeg") >= 16


def test_cubs_own_leak_is_found(real_data, capsys):
    assert main(["data", "check", str(real_data / "cub27")]) == 0
    printed = capsys.readouterr().out
    assert "near-duplicates across splits: " in printed
    assert "Bronzed_Cowbird_0025_796213.jpg (test)" in printed
