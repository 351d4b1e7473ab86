"""`fgvc export`."""

from collections.abc import Sequence
from pathlib import Path

from fgvc_lightning import ownership
from fgvc_lightning.cli.console import (
    add_model_option,
    command_parser,
    import_methods,
    say,
)
from fgvc_lightning.cli.startup import lasting_imports
from fgvc_lightning.errors import require


def export(argv: Sequence[str]) -> int:
    parser = command_parser(
        "export",
        "Write a model as ONNX, or as a checkpoint to give to others.",
        "FILE.onnx is written only if onnxruntime gives torch's results. FILE.ckpt "
        "predicts the same as the run, and has no optimiser, paths or photo names.",
    )
    parser.add_argument("--ckpt_path", type=Path, required=True, help="RUN/last.ckpt")
    parser.add_argument(
        "--out", type=Path, required=True, help="FILE.onnx or FILE.ckpt"
    )
    add_model_option(parser)
    options = parser.parse_args(argv)
    suffix = options.out.suffix.lower()
    require(
        suffix in (".onnx", ".ckpt"), f"--out {options.out} must end in .onnx or .ckpt"
    )
    ownership.claim("export", [options.out], [options.ckpt_path])

    with lasting_imports():
        from fgvc_lightning.inference.export import export_onnx
        from fgvc_lightning.inference.sharing import export_checkpoint

    if suffix == ".ckpt":
        export_checkpoint(options.ckpt_path, options.out)
        say(
            f"{options.out}: {options.out.stat().st_size / 1e6:,.1f} MB. It has your "
            "class names, and no optimiser, paths or photo names."
        )
        return 0
    import_methods(options.model)
    difference = export_onnx(options.ckpt_path, options.out)
    say(f"{options.out}: its probabilities were within {difference:.0e} of torch's.")
    return 0
