"""Says which code computed a number, so that results of other code are never mixed in.

Code is known by a hash of its syntax, without comments, docstrings or layout. A part
of this package that is as released is known by its revision instead, which an upgrade
keeps unless it changes numbers.
"""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

_PACKAGE = Path(__file__).parent
_METHODS = f"{__package__}.methods."
CORE = {
    "pixels": ["data/decoding.py", "data/rendering.py", "data/transforms.py"],
    "backbones": ["backbones/*.py"],
    "training": [
        *("data/datamodule.py", "data/loading.py", "experiment/callbacks.py"),
        *(f"training/{name}.py" for name in ("batchnorm", "calibration", "classifier")),
        *(f"training/{name}.py" for name in ("optim", "probe", "scores", "targets")),
        "training/callbacks/*.py",
    ],
}
# Part: its revision, and its hash. After an edit, a test gives the new hash. Raise the
# revision too if any run's numbers may change; users' sweeps then train again.
RELEASED = {
    "pixels": (1, "bf32fa637096"),
    "backbones": (1, "1a91da999a9c"),
    "training": (1, "e4fefd336cbd"),
    "baseline": (1, "4b2e66e808ee"),
    "herbs": (1, "81ba33e0d70c"),
    "sfinet": (1, "aae99c58e893"),
}


def versions(modules: Iterable[str], core: Iterable[str] = CORE) -> dict[str, str]:
    """The version of each `core` part, and of the methods' code in these modules.

    Parts at revision 1 are left out, as the first release's run ids lack them.
    """
    parts, own = _reached(tuple(modules))
    found = {part: version(part) for part in sorted({*core, *parts})}
    if own:
        found["own"] = _digest(sorted(own))
    return {part: text for part, text in found.items() if text != "1"}


@cache
def version(part: str) -> str:
    revision, released = RELEASED[part]
    return str(revision) if (now := part_digest(part)) == released else now


def part_digest(part: str) -> str:
    # authors.py only converts checkpoints.
    patterns = CORE.get(part, [f"methods/{part}/*.py"])
    files = [file for pattern in patterns for file in sorted(_PACKAGE.glob(pattern))]
    return _digest(_syntax(_parse(file)) for file in files if file.name != "authors.py")


@cache
def _reached(modules: tuple[str, ...]) -> tuple[set[str], list[str]]:
    """The built-in methods that `modules` use, and the syntax of the user's own code.

    That is their packages, and whatever they import that no installer put there.
    """
    packages = {module.partition(".")[0] for module in modules}
    parts, own, pending, visited = set(), [], list(modules), set()
    while pending:
        name = pending.pop()
        if name in visited:
            continue
        visited.add(name)
        top = name.partition(".")[0]
        part = name.removeprefix(_METHODS).partition(".")[0]
        if top == __package__ and part in RELEASED:
            parts.add(part)
        elif top != __package__ or name.startswith(_METHODS):
            file = _source_file(name)
            if file and (top in packages or not _is_installed(file)):
                tree = _parse(file)
                own.append(_syntax(tree))
                inside = name if file.stem == "__init__" else name.rpartition(".")[0]
                pending += _imports(tree, inside)
    return parts, own


def _is_installed(file: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _source_file(module: str) -> Path | None:
    """Find a module without importing it."""
    top, *rest = module.split(".")
    if top in sys.stdlib_module_names or top == "__main__":
        return None
    loaded = sys.modules.get(top)
    spec = loaded.__spec__ if loaded else find_spec(top)
    if spec is None:
        return None
    places = [Path(place, *rest) for place in spec.submodule_search_locations or ()]
    files = [
        f for p in places for f in (p / "__init__.py", p.with_name(f"{p.name}.py"))
    ]
    files += [Path(spec.origin)] if spec.origin and not rest else []
    return next((f for f in files if f.suffix == ".py" and f.is_file()), None)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (source, *(f"{source}.{alias.name}" for alias in node.names))


def _parse(file: Path) -> ast.AST:
    try:
        return ast.parse(file.read_bytes())
    except SyntaxError:  # It is being edited, or is never imported.
        return ast.Constant(file.read_bytes())


def _syntax(node: object) -> str:
    """Like `ast.dump`, but without docstrings, and alike in every version of Python."""
    if isinstance(node, list):
        return " ".join(filter(None, map(_syntax, node)))
    if not isinstance(node, ast.AST):
        return "" if node is None else ascii(node)
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # Some versions add empty pieces.
        return f"f({_syntax([v for v in node.values if getattr(v, 'value', 0) != ''])})"
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    fields = ((name, _syntax(value)) for name, value in ast.iter_fields(node))
    return f"{type(node).__name__}({','.join(f'{k}={v}' for k, v in fields if v)})"


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(filter(None, texts)).encode()).hexdigest()[:12]
