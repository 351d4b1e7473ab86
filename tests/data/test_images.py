import resource
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from fgvc_lightning.data.decoding import load_image
from fgvc_lightning.data.images import find_images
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
    assert [Path(file).name for file in ignored] == ["b.NEF", "loop", "notes.txt"]
    assert list(find_images(photos[1])) == [photos[1]]


@pytest.mark.parametrize(("size", "tolerance"), [((200, 120), 1), ((2400, 2100), 3)])
def test_evaluation_pixels_are_the_usual_resize_and_crop(tmp_path, size, tolerance):
    path = fakes.photo(tmp_path / "a.jpg", 0, size=size)
    with Image.open(path) as image:
        resized = image.resize((84, 84), Image.Resampling.BILINEAR)
    expected = np.asarray(resized, int)[10:74, 10:74]
    pixels = evaluation_pixels(path, image_size=64, resize_size=84)
    assert np.abs(pixels.permute(1, 2, 0).numpy() - expected).max() <= tolerance


def adobe_to_srgb(image):
    """By the published matrices and curves, without a colour engine."""
    matrix = [[1.39836, -0.39836, 0], [0, 1, 0], [0, -0.04293, 1.04293]]
    light = ((np.asarray(image) / 255) ** 2.2 @ np.transpose(matrix)).clip(0, 1)
    curved = np.where(
        light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055
    )
    return Image.fromarray((255 * curved).round().astype(np.uint8))


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.png", "RGB"),
        ("a.png", "RGBA"),
        ("a.png", "P"),
        ("a.tif", "RGB"),
        ("a.jpg", "RGB"),
    ],
)
def test_a_colour_profile_is_applied(tmp_path, name, mode):
    path, stored = tmp_path / name, SEEN.convert(mode)
    options = {"quality": 100, "subsampling": 0} if name == "a.jpg" else {}
    stored.save(path, icc_profile=fakes.adobe_rgb(), **options)

    assert_looks_like(path, adobe_to_srgb(stored.convert("RGB")), 1)
    with pytest.raises(AssertionError):
        assert_looks_like(path, stored, 4)


@pytest.mark.parametrize(
    "profile",
    [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"damaged"],
    ids=["srgb", "damaged"],
)
def test_other_profiles_change_no_pixel(tmp_path, profile):
    SEEN.save(tmp_path / "a.png", icc_profile=profile)
    assert_looks_like(tmp_path / "a.png", SEEN, 0)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize(
    ("step", "offset"), [(1, 0), (4, 0), (16, 0), (64, 0), (3, 30_000), (9, 7000)]
)
def test_levels_that_fill_part_of_16_bits_are_spread_out(tmp_path, name, step, offset):
    grey = ImageOps.autocontrast(SEEN.convert("L"))
    levels = np.asarray(grey, np.uint16) * step + offset
    levels[0, 0] = 65535  # A hot pixel.
    Image.fromarray(levels).save(tmp_path / name)
    assert_looks_like(tmp_path / name, grey, 3)


@pytest.mark.parametrize("step", [16, 257])
def test_deep_colour_is_scaled_too(tmp_path, step):
    def chunk(kind, content):
        body = kind + content
        return (
            struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))
        )

    rows = (np.asarray(SEEN, np.uint16) * step).astype(">u2")
    header = struct.pack(">IIBBBBB", *SEEN.size, 16, 2, 0, 0, 0)
    content = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    parts = (chunk(b"IHDR", header), chunk(b"IDAT", content), chunk(b"IEND", b""))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
    assert_looks_like(tmp_path / "a.png", SEEN, 0)


def test_a_png_may_hold_megabytes_of_text(tmp_path):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("history", "edited " * 300_000, zip=True)
    SEEN.save(tmp_path / "a.png", pnginfo=notes)
    assert_looks_like(tmp_path / "a.png", SEEN, 0)


@pytest.mark.parametrize(("kind", "blank"), [(np.uint16, 0), (np.float32, -9999)])
def test_a_border_without_data_does_not_set_the_range(tmp_path, kind, blank):
    inside = np.array(ImageOps.autocontrast(SEEN.convert("L"), cutoff=0.1))
    grey = np.pad(inside, ((3, 0), (0, 0)))
    levels = grey.astype(kind) + 7800
    levels[:3], grey[:3] = blank, 0
    Image.fromarray(levels).save(tmp_path / "a.tif")
    assert_looks_like(tmp_path / "a.tif", Image.fromarray(grey), 3)
