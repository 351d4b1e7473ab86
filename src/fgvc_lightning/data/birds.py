"""CUB-200-2011 and NABirds, which share a layout."""

from pathlib import Path

from fgvc_lightning.data.samples import Index, Sample


def read_cub(root: Path) -> Index:
    def pairs(name: str) -> dict[str, str]:
        lines = (root / name).read_text().splitlines()
        return dict(line.split(None, 1) for line in lines)

    classes, labels = pairs("classes.txt"), pairs("image_class_labels.txt")
    is_train = pairs("train_test_split.txt")
    boxes = (
        pairs("bounding_boxes.txt") if (root / "bounding_boxes.txt").exists() else {}
    )
    number = {key: label for label, key in enumerate(classes)}
    index = Index("cub", list(classes.values()))
    for key, name in pairs("images.txt").items():
        box = tuple(map(float, boxes[key].split())) if boxes else None
        sample = Sample(
            f"{root}/images/{name}", f"images/{name}", number[labels[key]], box
        )
        index.splits["train" if is_train[key] == "1" else "test"].append(sample)
    return index
