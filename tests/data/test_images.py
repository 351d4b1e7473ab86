import os
import resource
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from fgvc_lightning.data.images import find_images, load_image
from fgvc_lightning.data.transforms import evaluation_pixels
from fgvc_lightning.errors import UserError
from tests import fakes

SEEN = fakes.picture(1, size=(96, 64))


def assert_looks_like(path, expected, tolerance=4):
    image = load_image(path)
    assert (image.mode, image.size) == ("RGB", expected.size)
    difference = np.asarray(image, float) - np.asarray(expected.convert("RGB"))
    assert np.abs(difference).mean() <= tolerance


@pytest.mark.parametrize(
    ("name", "mode", "kind"),
    [
        ("a.JPG", "RGB", "JPEG"),
        ("grey.jpg", "L", "JPEG"),
        ("print.jpg", "CMYK", "JPEG"),
        ("print.tif", "CMYK", "TIFF"),
        ("palette.png", "P", "PNG"),
        ("palette.gif", "P", "GIF"),
        ("bits.png", "1", "PNG"),
        ("a.webp", "RGB", "WEBP"),
        ("a.HEIC", "RGB", "HEIF"),
        ("a.avif", "RGB", "AVIF"),
        ("a.bmp", "RGB", "BMP"),
        ("really-png.jpg", "RGBA", "PNG"),
        ("really-heic.jpg", "RGB", "HEIF"),
        ("no-suffix", "RGB", "JPEG"),
        ("wrong.dat", "RGB", "PNG"),
    ],
)
def test_formats_and_modes_are_found_and_load_as_seen(tmp_path, name, mode, kind):
    stored = SEEN.convert(mode)
    stored.save(tmp_path / name, kind)
    assert list(find_images(tmp_path)) == [tmp_path / name]
    assert_looks_like(tmp_path / name, stored)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "heic"])
@pytest.mark.parametrize(
    ("orientation", "stored_as"),
    [
        (2, Image.Transpose.FLIP_LEFT_RIGHT),
        (3, Image.Transpose.ROTATE_180),
        (6, Image.Transpose.ROTATE_90),
        (8, Image.Transpose.ROTATE_270),
    ],
)
def test_exif_rotation_is_applied_once(tmp_path, suffix, orientation, stored_as):
    exif = Image.Exif()
    exif[0x0112] = orientation
    SEEN.transpose(stored_as).save(tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert_looks_like(tmp_path / f"a.{suffix}", SEEN)


def test_damaged_exif_does_not_lose_the_photo(tmp_path):
    SEEN.save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    assert_looks_like(tmp_path / "a.png", SEEN, 0)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm", "float.tif"])
def test_deep_grey_is_scaled_and_not_clipped(tmp_path, name):
    grey = np.asarray(SEEN.convert("L"))
    deep = grey / np.float32(255) if "float" in name else grey * np.uint16(257)
    Image.fromarray(deep).save(tmp_path / name)
    assert_looks_like(tmp_path / name, SEEN.convert("L"), 1)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparent_parts_are_white(tmp_path, mode):
    options = {"transparency": 0} if mode == "P" else {}
    Image.new(mode, (8, 8), 0).save(tmp_path / "a.png", **options)
    assert_looks_like(tmp_path / "a.png", Image.new("RGB", (8, 8), "white"), 0)


@pytest.mark.parametrize("keep", [0, 10, 700])
def test_a_broken_photo_is_found_and_named(tmp_path, keep):
    path = fakes.photo(tmp_path / "cut.jpg", 0, size=(200, 200))
    path.write_bytes(path.read_bytes()[:keep])
    assert list(find_images(tmp_path)) == [path]
    with pytest.raises(UserError, match=r"cannot read .*cut\.jpg"):
        load_image(path)


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_refused_under_a_memory_cap(tmp_path, fgvc, side):
    path = fakes.photo(fakes.class_folders(tmp_path) / "auk" / "huge.png", 0)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))

    done = fgvc("data", "check", tmp_path, code=1, preexec_fn=cap)
    assert "huge.png has more than 150,000,000 pixels" in done.stdout


def test_finding_skips_system_files_and_reports_the_rest(tmp_path):
    photos = [
        fakes.photo(tmp_path / name, 0) for name in ("a/2.png", "b.jpg", "c/1.jpg")
    ]
    for name in ("._b.jpg", ".git/x.jpg", "__MACOSX/b.jpg", "a/@eaDir/2.png"):
        fakes.photo(tmp_path / name, 0)
    for name in ("Thumbs.db", "desktop.ini", "notes.txt"):
        (tmp_path / name).write_text("P1 is the first site")
    SEEN.save(tmp_path / "b.NEF", "TIFF")
    (tmp_path / "c" / "loop").symlink_to(tmp_path)
    ignored = []
    assert list(find_images(tmp_path, ignored)) == photos
    assert list(map(os.path.basename, ignored)) == ["b.NEF", "notes.txt"]
    assert list(find_images(photos[1])) == [photos[1]]


@pytest.mark.parametrize(("size", "tolerance"), [((200, 120), 1), ((2400, 2100), 3)])
def test_evaluation_pixels_are_the_usual_resize_and_crop(tmp_path, size, tolerance):
    path = fakes.photo(tmp_path / "a.jpg", 0, size=size)
    with Image.open(path) as image:
        resized = image.resize((84, 84), Image.Resampling.BILINEAR)
    expected = np.asarray(resized, int)[10:74, 10:74]
    pixels = evaluation_pixels(path, image_size=64, resize_size=84)
    assert np.abs(pixels.permute(1, 2, 0).numpy() - expected).max() <= tolerance
