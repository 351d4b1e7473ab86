"""What all three commands refuse."""

import shutil
import subprocess
import sys

import pytest
import torch

OUT = {"predict": "out.csv", "heatmap": "out", "export": "out.onnx"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", OUT)
def test_a_cut_off_or_foreign_checkpoint(command, name, checkpoint, photos, tmp_path):
    (tmp_path / "cut.ckpt").write_bytes(checkpoint.read_bytes()[:50_000])
    torch.save({"state_dict": {}}, tmp_path / "foreign.ckpt")
    options = {"out": tmp_path / OUT[name], "code": 2}
    if name != "export":
        options["images"] = photos
    for file, message in (
        ("cut.ckpt", "cut off"),
        ("foreign.ckpt", "not an fgvc-lightning checkpoint"),
        ("absent.ckpt", "no checkpoint file"),
    ):
        said = command(name, ckpt_path=tmp_path / file, **options)
        assert file in said and message in said
    assert not options["out"].exists()


@pytest.mark.parametrize(
    ("name", "images", "out"),
    [
        ("predict", "photos", "run/predictions.csv"),
        ("predict", "photos", "run/groups.csv"),  # `fgvc test` may yet write it.
        ("predict", "photos", "run/last.ckpt"),
        ("predict", "photos", "photos/labels.csv"),
        ("predict", "photos/0.jpg", "photos/0.jpg"),
        ("heatmap", "photos/0.jpg", "photos/0.jpg"),
        ("heatmap", "photos/0.jpg photos/0.jpg.png", "photos"),
        ("heatmap", "photos", "photos/1.jpg"),
        ("heatmap", "photos", "photos/maps"),
        ("heatmap", "photos", "link/maps"),
        ("heatmap", "photos", "run/result.json"),
        ("heatmap", "photos", "mine.png"),
        ("predict", "photos", "mine.csv"),
        ("export", "", "mine.onnx"),
        ("export", "", "run/last.ckpt"),
        ("export", "", "run/config.yaml"),
    ],
)
def test_out_destroys_nothing(command, name, images, out, checkpoint, photos, tmp_path):
    run = shutil.copytree(checkpoint.parent, tmp_path / "run")
    for suffix in ("png", "csv", "onnx"):
        (tmp_path / f"mine.{suffix}").write_text("path,predicted,confidence\n")
    (photos / "labels.csv").write_text("path,label\n0.jpg,tern\n")
    shutil.copy(photos / "0.jpg", photos / "0.jpg.png")
    (tmp_path / "link").symlink_to(photos)
    before = contents(tmp_path)
    options = {"images": [tmp_path / p for p in images.split()]} if images else {}
    said = command(
        name, ckpt_path=run / "last.ckpt", out=tmp_path / out, code=2, **options
    )
    assert "--out" in said
    assert contents(tmp_path) == before


def test_a_mistake_is_reported_before_torch_loads(tmp_path):
    script = (
        "import sys; from fgvc_lightning.cli.main import main\n"
        "for line in ('predict --images no', 'heatmap --images no --out x', "
        "'export --out x'):\n"
        "    assert main([*line.split(), '--ckpt_path', 'x']) == 2\n"
        "assert not {'torch', 'matplotlib', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
