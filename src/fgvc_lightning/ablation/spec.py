"""Finds, reads and checks a sweep file. docs/sweeps.md describes the format."""

import json
import math
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from fgvc_lightning.errors import UserError, require
from fgvc_lightning.files import read_yaml

MAX_CELLS = 10_000
# table.csv has these beside the axes.
COLUMNS = (
    *("runs", "mean", "low", "high", "paper"),
    *("difference", "margin", "differs", "validation", "status"),
)
# An axis may have one of these names, and the column then gets an underscore.
LATER_COLUMNS = ("paired_margin", "parameters", "gmac", "metric")


def option_name(key: str) -> str:
    """The one spelling of an option of `fgvc fit`, without its dashes."""
    return (
        key.removeprefix("--").replace(".init_args.", ".").removesuffix(".class_path")
    )


def as_text(value: Any) -> str:
    """A value as it is typed on the command line."""
    return value if isinstance(value, str) else json.dumps(value, default=str)


Option = Annotated[str, AfterValidator(option_name)]
Settings = dict[Option, Any]
# A list names each value after itself; a mapping gives the names.
Values = Annotated[list[Any] | dict[Any, Any], Field(min_length=1)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Axis(_Strict):
    """One option and its values, or named sets of options."""

    label: str = ""
    key: Option | None = None
    values: Values | None = None
    in_demo: bool = True
    extra: dict[str, Settings] = {}
    choices: Annotated[dict[str, Settings], Field(min_length=1)] | None = None
    against: dict[str, str] = {}  # A level, and the one to compare it with.

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.choices:
            alone = not (self.key or self.values or self.extra) and self.in_demo
            require(alone, "`choices` goes with `label` and `against` only")
        else:
            require(self.key and self.values, "give `key` and `values`, or `choices`")
        distinct = len(set(map(as_text, self.values or ())))
        require(distinct == len(self.values or ()), "a value is listed twice")
        for name in self.extra:
            require(name in self.levels(), f"`extra` names {name}, which is no value")
        for level, other in self.against.items():
            require(level != other, f"`against` compares {level} with itself")
            for name in (level, other):
                known = name in self.levels()
                require(known, f"`against` names {name}, which is no value")
        return self

    def levels(self) -> dict[str, Settings]:
        """Each row or column by name, with the options that it sets."""
        if self.choices:
            return self.choices
        values = self.values or []
        named = values.items() if isinstance(values, dict) else ((v, v) for v in values)
        return {as_text(name): {str(self.key): value} for name, value in named}


class Skip(_Strict):
    where: Annotated[dict[str, Any], Field(min_length=1)]
    because: str = ""

    def covers(self, at: dict[str, str]) -> bool:
        return all(at[name] == as_text(level) for name, level in self.where.items())


class Dimension(_Strict):
    """One option that a search may choose: from a range, or from a list."""

    key: Option
    label: str = ""
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    values: Annotated[list[Any], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        ranged = self.low is not None or self.high is not None or self.log
        require(ranged != bool(self.values), "give `low` and `high`, or `values`")
        if ranged:
            if self.low is None or self.high is None:
                raise UserError("give both `low` and `high`")
            finite = math.isfinite(self.high - self.low)
            require(finite and self.low < self.high, "`low` must be below `high`")
            require(self.low > 0 or not self.log, "`log` needs `low` above 0")
        return self


class Tune(_Strict):
    """An option that each cell of a grid chooses for itself, on validation photos."""

    key: Option
    values: Annotated[list[Any], Field(min_length=2, max_length=100)]


class Search(_Strict):
    trials: Annotated[int, Field(ge=1, le=MAX_CELLS)]
    pruner: Literal["median", "none"] = "median"
    space: Annotated[dict[str, Dimension], Field(min_length=1)]


class Spec(_Strict):
    """The content of a sweep file."""

    title: str = ""
    source: str = ""
    base: str
    set: Settings = {}
    axes: dict[str, Axis] = {}
    search: Search | None = None
    tune: Tune | None = None
    default: dict[str, Any] = {}
    skip: list[Skip] = []
    seeds: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)] = [0, 1, 2]
    paper: list[Any] | None = None
    paper_setting: str = ""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        require(bool(self.axes) != bool(self.search), "give either `axes` or `search`")
        require(not (self.tune and self.search), "`tune` goes with `axes`")
        require(len({*self.seeds}) == len(self.seeds), "a seed is listed twice")
        for name in self.search.space if self.search else self.axes:
            require(name not in COLUMNS, f"an axis cannot be called {name}")
        cells = math.prod(len(axis.levels()) for axis in self.axes.values())
        require(cells <= MAX_CELLS, f"{cells:,} cells; the limit is {MAX_CELLS:,}")
        for where in (self.default, *(skip.where for skip in self.skip)):
            for name, value in where.items():
                require(name in self.axes, f"there is no axis called {name}")
                levels = self.axes[name].levels()
                require(
                    as_text(value) in levels,
                    f"axis {name} has no value {value}, only {', '.join(levels)}",
                )
        taken = ["seed_everything", *self.set]
        require("seed_everything" not in self.set, "give seeds as `seeds: [0, 1, 2]`")
        for name, keys in self.varied().items():
            for key in keys:
                require(key not in taken, f"{name} sets {key}, which is set elsewhere")
            taken += keys
        if self.tune:
            key = self.tune.key
            require(key not in taken, f"tune sets {key}, which is set elsewhere")
        self.published()
        return self

    def varied(self) -> dict[str, list[str]]:
        """The options that each axis, or each dimension of the search, sets."""
        if self.search:
            return {name: [each.key] for name, each in self.search.space.items()}
        return {
            name: sorted({key for level in axis.levels().values() for key in level})
            for name, axis in self.axes.items()
        }

    def published(self) -> dict[tuple[str, ...], float]:
        """The values under `paper`, by the names of their cells' levels."""
        found: dict[tuple[str, ...], Any] = {(): self.paper}
        for name, axis in self.axes.items():
            levels = axis.levels()
            rows = {at: row for at, row in found.items() if row is not None}
            require(
                all(
                    isinstance(r, list) and len(r) == len(levels) for r in rows.values()
                ),
                f"`paper` needs {len(levels)} entries along {name}; null leaves a gap",
            )
            found = {
                (*at, level): entry
                for at, row in rows.items()
                for level, entry in zip(levels, row, strict=True)
            }
        found = {at: value for at, value in found.items() if value is not None}
        require(
            all(isinstance(value, int | float) for value in found.values()),
            "`paper` must hold numbers, in the shape of the axes",
        )
        return found


def papers_tables() -> list[str]:
    """The packaged sweeps that `all` stands for."""
    return [name for name, path in packaged().items() if load(path).source]


def packaged() -> dict[str, Path]:
    """The sweeps that come with the package, by name."""
    folder = Path(str(files("fgvc_lightning.sweeps")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find(name: str) -> Path:
    """The file of a packaged sweep, or the user's own."""
    path = packaged().get(name, Path(name))
    require(
        path.is_file(),
        f"{name} is neither a file nor one of: {', '.join(packaged())}, all",
    )
    require(
        path.stem.lower() != "runs" and not path.stem.startswith("."),
        f"{path}: a sweep cannot be called {path.stem}; rename the file",
    )
    return path


def load(path: Path) -> Spec:
    """Read a sweep file. A `base` that is a file becomes a path from here."""
    try:
        spec = Spec.model_validate(read_yaml(path))
    except ValidationError as error:
        problems = "; ".join(map(_describe, error.errors()[:3]))
        raise UserError(f"{path}: {problems}") from error
    if spec.base.lower().endswith((".yaml", ".yml")):
        spec.base = str(path.parent / spec.base)
    return spec


def _describe(problem: Any) -> str:
    place = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    unknown = problem["type"] == "extra_forbidden"
    message = "unknown key" if unknown else problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
