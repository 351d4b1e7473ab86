"""Finds the command, imports only that one, and turns errors into exit codes."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from fgvc_lightning import __version__
from fgvc_lightning.errors import DivergedError, UserError

# name: (module:function that takes the remaining arguments, summary)
COMMANDS = {
    "fit": ("train:fit", "train a model, or resume its run"),
    "validate": ("train:validate", "score a checkpoint on the held-out photos"),
    "test": ("train:test", "score a checkpoint on the test photos"),
    "sweep": ("sweep:sweep", "fill an ablation table, or search"),
    "compare": ("compare:compare", "say whether two runs really differ"),
    "report": ("report:report", "write report.html for a run or a sweep"),
    "sync": ("report:sync", "upload a folder's offline W&B runs"),
    "predict": ("predict:predict", "name the class of each photo"),
    "heatmap": ("heatmap:heatmap", "show why a model chose a class"),
    "export": ("export:export", "write a model as ONNX, or as a checkpoint to share"),
    "data": ("data:data", "check or download a dataset"),
    "import-herbs": ("import_herbs:import_herbs", "convert the authors' checkpoint"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Exit codes: 0 done, 1 failed, 2 bad input, 130 interrupted."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    command = _parser().parse_args(arguments[:1]).command
    module, function = COMMANDS[command][0].split(":")
    try:
        run = getattr(import_module(f"fgvc_lightning.cli.{module}"), function)
        return run(arguments[1:]) or 0
    except (UserError, DivergedError, OSError) as error:
        print(f"fgvc {command}: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except (KeyboardInterrupt, SystemExit) as stop:
        # Lightning turns Ctrl-C into an exit with code 1.
        if KeyboardInterrupt not in (type(stop), type(stop.__context__)):
            raise
        print(f"fgvc {command}: interrupted", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:14}{text}" for name, (_, text) in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="fgvc",
        description=f"Fine-grained image classification.\n\ncommands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument(
        "command", choices=COMMANDS, metavar="COMMAND", help="see `fgvc COMMAND --help`"
    )
    return parser
