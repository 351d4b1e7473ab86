"""The shapes of a run's settings, and of what its checkpoint says about it."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

# Options by their name on the command line, such as "model.gamma1".
Settings = dict[str, Any]
# The group under which an installed package lists its methods.
ENTRY_POINTS = "fgvc_lightning.methods"
SECTIONS = ("model", "data", "trainer", "tracking")


class ClassConfig(TypedDict):
    class_path: str
    init_args: dict[str, Any]


class RunConfig(TypedDict):
    """A run's resolved settings: its config.yaml."""

    preset: str
    preset_edition: int
    recipe: str
    seed_everything: int
    model: ClassConfig
    data: dict[str, Any]  # The data module's arguments, and a user's own `class_path`.
    trainer: dict[str, Any]  # Only what differs from Lightning's defaults.
    tracking: dict[str, Any]
    optimizer: NotRequired[ClassConfig]
    lr_scheduler: NotRequired[ClassConfig]
    init_from: NotRequired[str]  # A checkpoint.
    sized_for_minutes: NotRequired[float]  # If the preset chose the model's size.


class RunRecord(TypedDict, total=False):
    """What a checkpoint holds beside Lightning's entries: plain values and tensors."""

    format: int
    method: str  # A class path.
    hub_source: tuple[Any, ...]
    layout: list[Any]  # The backbone's, which spares a pass when the model loads.
    # From the data that it trained on.
    class_names: list[str]
    preprocessing: dict[str, int]
    banner_root: str
    kind: str
    seen: dict[str, Any]  # See `data.seen.Seen`.
    photos: dict[str, Any]  # What release 0.1.0 had in its place.
    probed: bool
    probe: list[Any]  # The weight and bias that a frozen model's head started from.
    # From `fgvc fit`.
    familiarity: dict[str, Any]  # See `training.familiarity`.
    examples: dict[str, Any]  # Training photos' files, labels and features.
    drafts: dict[str, float]  # See `training.answers`.
    config: RunConfig
    settings: Settings  # Those that can change a result.
    code: dict[str, str]
    data: dict[str, Any]
    protocol: dict[str, str]


def flatten(config: Mapping[str, Any]) -> Settings:
    """A config, or any part of one, as options. A section's class gets its name."""
    settings = {key: value for key, value in config.items() if key not in SECTIONS}
    for section in SECTIONS:
        content = config.get(section) or {}
        content = {"class_path": content} if isinstance(content, str) else dict(content)
        content |= content.pop("init_args", None) or {}
        for key, value in content.items():
            settings[section if key == "class_path" else f"{section}.{key}"] = value
    return settings
