"""From a sweep file and the command line to cells, and to the runs that fill them."""

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from fgvc_lightning.ablation import axes
from fgvc_lightning.ablation.engine import Engine, Size
from fgvc_lightning.ablation.manifest import (
    AxisEntry,
    CellEntry,
    Manifest,
    read_manifest,
    run_folder,
    sweep_runs,
)
from fgvc_lightning.ablation.spec import Axis, Settings, Spec, as_text
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.records import RunConfig, flatten
from fgvc_lightning.runs import PRESET_EDITION, RunFolder, score

SEARCH_VAL_FRACTION = 0.2


@dataclass(frozen=True)
class Run:
    """One cell with one seed."""

    id: str
    name: str
    at: dict[str, str]
    config: RunConfig
    folder: RunFolder
    test: bool = True
    tried: dict[str, str] = field(default_factory=dict)  # Under `tune`.

    def is_done(self) -> bool:
        return self.folder.is_tested() if self.test else self.folder.result.exists()


@dataclass(frozen=True)
class Earlier:
    """What a sweep's folder already holds: all that a plan learns from the disk."""

    manifest: Manifest | None = None
    config: RunConfig | None = None  # The config of any one of its runs.
    result_of: Callable[[RunFolder], dict | None] = lambda folder: None

    @classmethod
    def read(cls, folder: Path) -> "Earlier":
        with suppress(UserError):
            configs = (run.read_config() for run in sweep_runs(folder))
            config = next(filter(None, configs), None)
            return cls(read_manifest(folder), config, RunFolder.read_result)
        return cls(result_of=RunFolder.read_result)


@dataclass
class Plan:
    """A sweep as it was asked for. It reads and writes no results."""

    spec: Spec
    folder: Path
    overrides: dict[str, str]
    engine: Engine
    command: str = ""
    threads: int = 1
    earlier: Earlier = field(default_factory=Earlier)
    runs: list[Run] = field(init=False, default_factory=list)
    # Under `tune`, the untested runs among which the cells choose.
    candidates: list[Run] = field(init=False, default_factory=list)
    # The runs that this same command listed last time.
    earlier_runs: list[RunFolder] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        spec = self.spec
        self.overrides = dict(self.overrides)
        seeds = spec.seeds
        if (seed := self.overrides.pop("seed_everything", None)) is not None:
            require(seed.isdecimal(), f"--seed_everything must be a number, got {seed}")
            seeds = [int(seed)]
        self._options_of: dict[str, set[str]] = {}
        self._used: set[str] = set()
        self._resolved: dict[str, RunConfig] = {}
        self._sizes: dict[str, Size] = {}  # By `_size_key`.
        before, self._earlier = self.earlier.manifest, None
        if before and _training_words(before.command) == _training_words(self.command):
            ids = (i for c in before.cells for s, i in c.runs.items() if s in seeds)
            self.earlier_runs = [run_folder(self.folder, run_id) for run_id in ids]
            self._earlier = self.earlier.config
        self._edition = (
            self._earlier["preset_edition"] if self._earlier else PRESET_EDITION
        )
        # A user's data module may have arguments that it cannot do without.
        data = [
            key for key in {**spec.set, **self.overrides} if key.startswith("data.")
        ]
        needed = ["data", *data] if self._pick("data") else ["data.root"]
        self._usual = self._resolve(self._pick("preset", "config", *needed))
        self.manifest = Manifest(
            name=self.folder.name,
            title=spec.title or self.folder.name,
            source=spec.source,
            paper_setting=spec.paper_setting,
            command=self.command,
            preset=self._usual["preset"],
            search=spec.search is not None,
            study=self.folder.name,
            seeds=seeds,
            axes=[],
            sizes=before.sizes if before else {},
            spec=spec.model_dump(mode="json", exclude_defaults=True),
        )
        if self._edition != PRESET_EDITION and self.manifest.preset == "demo":
            self._note(
                "This sweep keeps the demo preset of release 0.1.0, which began it. "
                "Another --out gets today's."
            )
        if spec.search:
            self._prepare_search()
        else:
            if spec.tune:
                self._refuse_clash("tune", [spec.tune.key])
                self._hold_out()
                self._note(
                    f"Each cell took the best {spec.tune.key} of "
                    f"{', '.join(map(as_text, spec.tune.values))} on validation "
                    "photos, with the first seed."
                )
            self.expand_grid()
        for key in self.overrides.keys() - self._used:
            self._resolve(self._pick(key))  # Its error names the nearest option.
            raise UserError(f"no cell of {self.folder.name} has the option --{key}")

    def config_for(self, settings: Settings, soft: Settings | None = None) -> RunConfig:
        """Resolve a cell. The command line wins over `soft` and the file's `set`."""
        given = {**self.spec.set, **(soft or {}), **self.overrides}
        model = {**given, **settings}.get("model")
        known = self._model_options(model)
        for key in [key for key in given if key.startswith("model.")]:
            if "model" in settings and key.split(".")[1] not in known:
                del given[key]
                self._note(f"{model} has no option {key}, so its rows go without it.")
        self._used.update(given, settings)
        return self._resolve({**given, **settings})

    def _settle(self, cells: Iterable[tuple[Settings, Settings]]) -> None:
        """Give all cells one size where the preset picks it, and name the recipes."""
        alike: dict[str, list[RunConfig]] = defaultdict(list)
        recipes: dict[str, dict[str, None]] = defaultdict(dict)
        for settings, soft in cells:
            config = self.config_for(settings, soft)
            alike[self._size_key({**soft, **settings})].append(config)
            recipes[config["recipe"]][
                config["model"]["class_path"].rpartition(".")[2]
            ] = None
        named = (
            f"{recipe} for {', '.join(models)}" for recipe, models in recipes.items()
        )
        self._note(f"Recipe: {'; '.join(named)}.")

        # Release 0.1.0 kept the size only in the runs.
        resumed = None if self.manifest.sizes else self._earlier
        for key, configs in alike.items():
            size = self.engine.choose_size(configs, self.threads, resumed)
            self._sizes[key] = size and self.manifest.sizes.setdefault(key, size)

    def _size_key(self, settings: Settings) -> str:
        """Cells share a size unless an axis names the preset or the minutes."""
        given = {**self.spec.set, **self.overrides}
        given |= {
            key: settings[key] for key in ("preset", "minutes") if key in settings
        }
        text = as_text(
            [self.spec.base, sorted((k, as_text(v)) for k, v in given.items())]
        )
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def run_for(self, config: RunConfig, at: dict[str, str], seed: int) -> Run:
        name = f"{describe(at)}, seed {seed}"
        config = config | {
            "seed_everything": seed,
            "tracking": dict(config["tracking"]),
        }
        tracking = config["tracking"]
        tracking.update(group=tracking["group"] or self.folder.name, name=name, axes=at)
        run_id = self.engine.run_id(config)
        return Run(run_id, name, at, config, run_folder(self.folder, run_id))

    def base_run(self) -> Run:
        """The run that has none of the sweep's own variations."""
        return self.run_for(self.config_for({}), {}, self.manifest.seeds[0])

    def _prepare_search(self) -> None:
        assert self.spec.search
        for name, (key,) in self.spec.varied().items():
            self._refuse_clash(name, [key])
        space = self.spec.search.space
        self.manifest.axes = [
            AxisEntry(name=name, label=dimension.label or name, levels=[])
            for name, dimension in space.items()
        ]
        self._hold_out()
        # This also finds misspelt options and wrong types.
        self._settle(
            ({dimension.key: value}, {})
            for dimension in space.values()
            for value in dimension.values or (dimension.low, dimension.high)
        )
        # Other data, settings or ranges make another study; more trials do not.
        search = self.spec.search.model_dump_json(exclude={"trials"})
        digest = hashlib.sha256(f"{self.base_run().id}{search}".encode()).hexdigest()
        self.manifest.study += f"-{digest[:10]}"
        if (before := self.earlier.manifest) and before.study == self.manifest.study:
            self.manifest.cells = before.cells

    def _hold_out(self) -> None:
        if not self.config_for({})["data"].get("val_fraction", "its own"):
            require(
                "data.val_fraction" not in {**self.spec.set, **self.overrides},
                "data.val_fraction cannot be 0: this sweep chooses on held-out photos",
            )
            self.overrides["data.val_fraction"] = str(SEARCH_VAL_FRACTION)
            self._note(
                f"Unless the data has a validation split, {SEARCH_VAL_FRACTION:.0%} of "
                "the training photos are held out to choose on."
            )

    def _tuned(self, cell: CellEntry, settings: Settings, soft: Settings) -> RunConfig:
        """The cell's best candidate so far."""
        assert self.spec.tune
        key, seed, runs = self.spec.tune.key, self.manifest.seeds[0], {}
        for value in self.spec.tune.values:
            config = self.config_for({**settings, key: value}, soft)
            require(
                config["data"].get("val_fraction", "its own"),
                f"{describe(cell.at)} holds no photos out, so it cannot tune {key}",
            )
            run = self.run_for(config, cell.at, seed)
            name = f"{run.name}, trying {as_text(value)}"
            runs[as_text(value)] = replace(
                run, name=name, test=False, tried={key: as_text(value)}
            )
        self.candidates += runs.values()
        results = {
            value: self.earlier.result_of(run.folder) for value, run in runs.items()
        }
        best = max(runs, key=lambda value: merit(results[value]))
        cell.tuned = best if results[best] else ""
        return runs[best].config

    def expand_grid(self) -> None:
        """List the cells and runs. Under `tune` they follow the finished candidates."""
        spec, manifest = self.spec, self.manifest
        manifest.cells, self.runs, self.candidates = [], [], []
        levels = {name: self._levels(name, axis) for name, axis in spec.axes.items()}
        manifest.axes = [
            AxisEntry(name=name, label=axis.label or name, levels=list(levels[name]))
            for name, axis in spec.axes.items()
        ]
        published = spec.published()
        wanted = []
        for position in itertools.product(*levels.values()):
            at = dict(zip(levels, position, strict=True))
            cell = CellEntry(at=at, paper=published.get(position))
            manifest.cells.append(cell)
            settings, soft = {}, {}
            for name, level in at.items():
                settings.update(levels[name][level])
                soft.update(spec.axes[name].extra.get(level, {}))
            skips = [skip for skip in spec.skip if skip.covers(at)]
            if skips:
                cell.state, cell.reason = "skipped", skips[0].because
            elif settings.get("data.root", "") is None:
                cell.state, cell.reason = "absent", "not found under --data.root"
            else:
                wanted.append((cell, settings, soft))
        if not self._sizes:
            self._settle((settings, soft) for _, settings, soft in wanted)
        names: dict[str, str] = {}
        for cell, settings, soft in wanted:
            config = (
                self._tuned(cell, settings, soft)
                if spec.tune
                else self.config_for(settings, soft)
            )
            runs = [self.run_for(config, cell.at, seed) for seed in manifest.seeds]
            twin = names.setdefault(runs[0].id, describe(cell.at))
            require(
                twin == describe(cell.at),
                f"the cells ({twin}) and ({describe(cell.at)}) would be the same run",
            )
            cell.runs = {run.config["seed_everything"]: run.id for run in runs}
            self.runs += runs
        require(self.runs, f"every cell of {manifest.name} is skipped")
        manifest.preset = ", ".join(sorted({run.config["preset"] for run in self.runs}))
        # One seed of every cell first, so that a sweep stopped early has a whole table.
        self.runs.sort(key=lambda r: manifest.seeds.index(r.config["seed_everything"]))
        default = {name: as_text(level) for name, level in spec.default.items()}
        against = {name: axis.against for name, axis in spec.axes.items()}
        axes.choose_references(manifest, default or self._usual_cell().at, against)

    def add_seeds(self, count: int) -> None:
        """Give every cell `count` seeds, the new ones being the lowest unused."""
        seeds = self.manifest.seeds
        unused = (seed for seed in itertools.count() if seed not in seeds)
        if count > len(seeds):
            self.manifest.seeds = [
                *seeds,
                *itertools.islice(unused, count - len(seeds)),
            ]
            self.expand_grid()

    def _usual_cell(self) -> CellEntry:
        """The cell that has the base's own settings, or else the first."""
        usual = self.base_run().id
        cells = [cell for cell in self.manifest.cells if cell.runs]
        return next((cell for cell in cells if usual in cell.runs.values()), cells[0])

    def _levels(self, name: str, axis: Axis) -> axes.Levels:
        """An axis's levels. An override of its one option narrows it to that value."""
        levels = axis.levels()
        if axis.key is None:
            self._refuse_clash(name, self.spec.varied()[name])
        elif axis.key in self.overrides:
            levels = axes.narrow(levels, axis.key, self.overrides[axis.key])
            self._note(f"--{axis.key} narrows the axis {name} to {', '.join(levels)}.")
        elif self.manifest.preset == "demo" and not axis.in_demo:
            value = as_text(flatten(self._usual).get(axis.key))
            levels = {value: {axis.key: value}}
            self._note(f"The demo does not vary {name}.")
        if axis.key == "data.dataset":
            root = self._pick("data.root").get("data.root")
            return axes.locate_datasets(levels, root, self.engine)
        return levels

    def _refuse_clash(self, name: str, keys: Iterable[str]) -> None:
        for key in keys:
            require(
                key not in self.overrides,
                f"--{key} clashes with {name}, which {self.folder.name} varies; "
                "leave it out, or change a copy of the sweep file",
            )

    def _model_options(self, model: str | None) -> set[str]:
        if model is not None and model not in self._options_of:
            config = self._resolve({"model": model})
            self._options_of[model] = set(config["model"]["init_args"])
        return self._options_of.get(model or "", set())

    def _pick(self, *keys: str) -> Settings:
        given = {**self.spec.set, **self.overrides}
        return {key: given[key] for key in keys if key in given}

    def _resolve(self, settings: Settings) -> RunConfig:
        is_file = self.spec.base.lower().endswith((".yaml", ".yml"))
        # A file or a model comes before the options that change it.
        keys = sorted(settings, key=lambda key: (key != "config", "." in key))
        words = [f"--config={self.spec.base}"] if is_file else []
        if self._edition != PRESET_EDITION:
            words.append(f"--preset_edition={self._edition}")
        words += [f"--{key}={as_text(settings[key])}" for key in keys]
        size = self._sizes.get(self._size_key(settings), {})
        if (asked := repr((words, size))) not in self._resolved:
            base = None if is_file else self.spec.base
            # `_usual` names no model, so it finds a misspelt option in a file.
            self._resolved[asked] = self.engine.resolve(
                words, base=base, size=size, shared_files="model" in settings
            )
        return self._resolved[asked]

    def _note(self, note: str) -> None:
        if note not in self.manifest.notes:
            self.manifest.notes.append(note)


def _training_words(command: str) -> str:
    """The command without the options that change no run."""
    return re.sub(r" --(seeds|margin|metric) \S+", "", command)


def merit(result: dict | None) -> tuple[float, float]:
    """Ranks a cell's candidates: by validation score, and then by loss."""
    if result is None:
        return -1, 0
    return score(result, "val") or 0, -result["metrics"].get("val/loss", 0)


def describe(at: dict[str, str]) -> str:
    return ", ".join(f"{name} {level}" for name, level in at.items())
