"""`fgvc export`."""

from collections.abc import Sequence
from pathlib import Path

from fgvc_lightning import ownership
from fgvc_lightning.cli.console import (
    add_model_option,
    command_parser,
    import_methods,
    require_suffix,
    say,
)
from fgvc_lightning.cli.startup import lasting_imports


def export(argv: Sequence[str]) -> int:
    parser = command_parser(
        "export",
        "Write a checkpoint as ONNX, with its class names and preprocessing.",
        "The file is written only if onnxruntime gives torch's results.",
    )
    parser.add_argument("--ckpt_path", type=Path, required=True, help="RUN/last.ckpt")
    parser.add_argument("--out", type=Path, required=True, help="FILE.onnx")
    add_model_option(parser)
    options = parser.parse_args(argv)
    require_suffix(options.out, ".onnx")
    ownership.claim("export", [options.out], [options.ckpt_path])

    with lasting_imports():
        from fgvc_lightning.inference.export import export_onnx

    import_methods(options.model)
    difference = export_onnx(options.ckpt_path, options.out)
    say(f"{options.out}: its probabilities were within {difference:.0e} of torch's.")
    return 0
