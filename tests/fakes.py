"""Small datasets in the real layouts, made at test time. Each returns its root."""

import io
import struct
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import savemat

BIRDS = (
    "001.Black_footed_Albatross",
    "059.California_Gull",
    "060.Glaucous_winged_Gull",
)


def picture(seed, label=0, size=(48, 40)):
    """Smooth blotches, unlike those of any other seed, tinted by the label."""
    blotches = np.random.default_rng(seed).integers(0, 140, (6, 6, 3))
    tint = [115 * ((label + 1) >> bit & 1) for bit in range(3)]
    small = Image.fromarray((blotches + tint).astype(np.uint8))
    return small.resize(size, Image.Resampling.BICUBIC)


def photo(path, seed, label=0, size=(48, 40)):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture(seed, label, size).save(path)
    return path


def adobe_rgb():
    """An ICC profile with Adobe RGB's primaries and gamma."""

    def xyz(*values):
        return b"XYZ " + struct.pack(">4x3i", *(round(v * 65536) for v in values))

    white, curve = xyz(0.9642, 1, 0.8249), b"curv" + struct.pack(">4xIH2x", 1, 563)
    tags = {
        b"wtpt": white,
        b"rXYZ": xyz(0.60974, 0.31111, 0.01947),
        b"gXYZ": xyz(0.20528, 0.62567, 0.06087),
        b"bXYZ": xyz(0.14919, 0.06322, 0.74457),
        **dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve),
    }
    table, body, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, tag in tags.items():
        table += name + struct.pack(">II", start + len(body), len(tag))
        body += tag
    header = struct.pack(
        ">I4xI12s12x4s28x", start + len(body), 0x02100000, b"mntrRGB XYZ ", b"acsp"
    )
    return (header + white[8:]).ljust(128, b"\0") + table + body


def placeholders(paths):
    """Put one tiny JPEG at very many paths, quickly."""
    content = io.BytesIO()
    picture(0, size=(8, 24)).save(content, "JPEG")
    paths = list(paths)
    for folder in {path.parent for path in paths}:
        folder.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        if number % 10_000:
            path.hardlink_to(paths[number - number % 10_000])
        else:
            path.write_bytes(content.getvalue())


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def class_folders(root, classes=("auk", "gull", "tern"), per_class=6, splits=("",)):
    """`root/[split/]class/N.jpg`."""
    seeds = count()
    for split in splits:
        for label, name in enumerate(classes):
            for number in range(per_class):
                photo(Path(root, split, name, f"{number}.jpg"), next(seeds), label)
    return Path(root)


def _rows(classes, train, test):
    """(number from 1, label, is a training photo) for each photo."""
    numbers = count(1)
    return [
        (next(numbers), label, position < train)
        for label in range(classes)
        for position in range(train + test)
    ]


def cub(root, classes=BIRDS, train=4, test=2, first_id=1):
    rows = _rows(len(classes), train, test)
    files = {n: f"{classes[label].replace('/', '-')}/{n}.jpg" for n, label, _ in rows}
    for n, label, _ in rows:
        photo(root / "images" / files[n], n, label)
    for stem, lines in {
        "classes": [f"{i} {name}" for i, name in enumerate(classes, first_id)],
        "images": [f"{n} {file}" for n, file in files.items()],
        "image_class_labels": [f"{n} {label + first_id}" for n, label, _ in rows],
        "train_test_split": [f"{n} {int(is_train)}" for n, _, is_train in rows],
        "bounding_boxes": [f"{n} 8.0 6.0 30.0 24.0" for n in files],
    }.items():
        write_lines(root / f"{stem}.txt", lines)
    return root


def nabirds(root):
    leaves = ("Mallard (Breeding male)", "Mallard (Female/Eclipse male)", "Osprey")
    cub(root, leaves, first_id=295)
    nodes = ["0 Birds", "1 Ducks", "2 Hawks", "3 Mallard", "4 Osprey"]
    nodes += [f"{i} {name}" for i, name in enumerate(leaves, 295)]
    write_lines(root / "classes.txt", nodes)
    edges = ["1 0", "2 0", "3 1", "4 2", "295 3", "296 3", "297 4"]
    write_lines(root / "hierarchy.txt", edges)
    return root


def dog_list(path, files, labels):
    """Columns of MATLAB cells and of labels from 1, as the official lists hold."""
    cells = np.array(files, dtype=object)[:, None]
    savemat(path, {"file_list": cells, "labels": np.array(labels, np.uint8)[:, None]})


def dogs(root):
    names = ("n02085620-Chihuahua", "n02085782-Japanese_spaniel", "n02086240-Shih-Tzu")
    for split in ("train", "test"):
        rows = [row for row in _rows(3, 4, 2) if row[2] == (split == "train")]
        files = [f"{names[label]}/{n}.jpg" for n, label, _ in rows]
        for file, (n, label, _) in zip(files, rows, strict=True):
            photo(root / "Images" / file, n, label)
        dog_list(root / f"{split}_list.mat", files, [row[1] + 1 for row in rows])
    return root


def _structs(fields, rows):
    return np.array([rows], dtype=[(field, object) for field in fields])


def cars(root, layout="torchvision"):
    """`layout` is torchvision, doubled or car_ims."""
    names = ["AM General Hummer SUV 2000", "Acura RL Sedan 2012", "Ram C/V Cargo Van"]
    meta = {"class_names": np.array([names], dtype=object)}
    fields = ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class")
    rows = _rows(3, 4, 2)
    if layout == "car_ims":
        notes = []
        for n, label, is_train in rows:
            file = f"car_ims/{n:06}.jpg"
            photo(root / file, n, label)
            notes.append((file, 9, 7, 38, 30, label + 1, int(not is_train)))
        annotations = _structs(("relative_im_path", *fields, "test"), notes)
        savemat(root / "cars_annos.mat", {"annotations": annotations, **meta})
        return root
    (root / "devkit").mkdir(parents=True)
    savemat(root / "devkit" / "cars_meta.mat", meta)
    for folder, file in (
        ("cars_train", "devkit/cars_train_annos.mat"),
        ("cars_test", "cars_test_annos_withlabels.mat"),
    ):
        images = root / folder / (folder if layout == "doubled" else "")
        chosen = [row for row in rows if row[2] == (folder == "cars_train")]
        notes = []
        for number, (n, label, _) in enumerate(chosen, 1):
            photo(images / f"{number:05}.jpg", n, label)
            notes.append((9, 7, 38, 30, label + 1, f"{number:05}.jpg"))
        savemat(root / file, {"annotations": _structs((*fields, "fname"), notes)})
    return root


def aircraft(root):
    """Each photo ends in a pure white banner of 20 rows."""
    names = ("707-320", "F/A-18", "Cessna 172")
    data, rows = root / "data", _rows(3, 4, 2)
    write_lines(data / "variants.txt", names)
    write_lines(data / "images_box.txt", [f"{n:07} 9 7 38 30" for n, _, _ in rows])
    for split, wanted in (("trainval", True), ("test", False)):
        lines = [f"{n:07} {names[label]}" for n, label, t in rows if t == wanted]
        write_lines(data / f"images_variant_{split}.txt", lines)
    (data / "images").mkdir()
    for n, label, _ in rows:
        image = Image.new("RGB", (48, 60), "white")
        image.paste(picture(n, label))
        image.save(data / "images" / f"{n:07}.jpg", "PNG")
    return root


BENCHMARKS = {
    "cub": cub,
    "nabirds": nabirds,
    "dogs": dogs,
    "cars": cars,
    "aircraft": aircraft,
}
