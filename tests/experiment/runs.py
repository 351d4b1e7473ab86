"""The quickest real runs on a test's own photos."""

from fgvc_lightning.runs import RunFolder
from tests.models import QUICK, run

QUIET = ("--tracking.mode=disabled", "--trainer.enable_progress_bar=false")


def fit(out, *arguments, code=0, model="SFINet"):
    tiny = ("--preset=demo", *QUICK, "--model.backbone=tiny_resnet")
    run("fit", "--model", model, *tiny, "--out", out, *arguments, code=code)
    return RunFolder(out)


def score(folder, *arguments, code=0):
    run("test", "--ckpt_path", folder.checkpoint, *QUIET, *arguments, code=code)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def tag(photos):
    """Add a JPEG comment to each file, as a tagging program does."""
    for path in photos.rglob("*.jpg"):
        content = path.read_bytes()
        path.write_bytes(content[:2] + b"\xff\xfe\x00\x06bird" + content[2:])
