"""The commands and their flags. Nothing here imports torch, so that help comes at once."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

from dispatch.version import VERSION

_REPORT_FORMATS = ("text", "json", "markdown", "sarif")
_TABLE_FORMATS = ("text", "json", "markdown")
_MODEL_HELP = (
    "a .pt2 file, or file.py:function or package.module:function returning (model, args); "
    "all of these run code"
)
_REFERENCE = "FILE.py:NAME"
_AXIS = re.compile(r"(?P<input>.+):(?P<axis>-?\d+)(?:=(?P<name>.+))?")


def build() -> argparse.ArgumentParser:
    """Return the parser of the whole command line."""
    parser = argparse.ArgumentParser(
        prog="aten-dispatch",
        description="Export PyTorch models to ONNX that their target runs, or learn why not.",
        epilog="Exit status: 0 if clean, 1 for findings, 2 for bad usage or input.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    check = _command(commands, "check", "report every problem of a model", _REPORT_FORMATS)
    check.add_argument("model", metavar="MODEL", help=f"a finished .onnx file; or {_MODEL_HELP}")
    check.add_argument("--dtype", help="convert the model to each of these, as in bfloat16,float16")
    _add_model_flags(check)

    export = _command(commands, "export", "export a model", _REPORT_FORMATS)
    export.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    export.add_argument("--report", metavar="FILE", help="write the report here, even on failure")
    _add_choice(
        export, "--external-data", "keep the weights in a second file (default: above 2 GB)"
    )
    _add_model_flags(export)

    _add_export_generator(commands)

    summary = "rank the candidates for a call, or explain a code"
    explain = _command(commands, "explain", summary, _TABLE_FORMATS)
    explain.add_argument("subject", metavar="OPERATOR|CODE", help="as in aten::add.Tensor or AD101")
    explain.add_argument(
        "arguments", metavar="ARGUMENT", nargs="*", help="float32, 'int64[2,3]', 2.5 or name=value"
    )
    summary = "measure coverage of operator logs or tables"
    scan = _command(commands, "scan", summary, _REPORT_FORMATS)
    scan.add_argument("paths", metavar="PATH", nargs="+", help="a file, or a folder of .txt files")
    ops = _command(commands, "ops", "show support by operator and dtype", (*_TABLE_FORMATS, "html"))
    ops.add_argument("pattern", metavar="PATTERN", nargs="?", default="", help="a part or a glob")
    _command(commands, "kernels", "write the installed ONNX Runtime's target file", ("json",))
    return parser


def _add_export_generator(commands: Any) -> None:
    summary = "export a language model as a folder for onnxruntime-genai"
    command = commands.add_parser("export-generator", help=summary, description=summary)
    add = command.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a name or folder for transformers, or file.py:function returning the model or "
        "(model, tokenizer), which runs code",
    )
    add("-o", "--output", metavar="FOLDER", required=True, help="the folder to write")
    add("--target", default="onnxruntime-genai", help="default: %(default)s")
    _add_precision_flags(command)
    add("--tokenizer", metavar="NAME", help="a name or folder (default: the model's own)")
    add("--verify-inputs", metavar=_REFERENCE, help="a list of texts, or a function returning one")
    add("--report", metavar="FILE", help="write the report here, even on failure")
    add("--format", choices=_REPORT_FORMATS, help="default: by the report's suffix, or text")
    add("-q", "--quiet", action="store_true", help="show no notes and no progress")
    _add_switch(command, "--all-notes", "show each note in full, instead of folding repeats")
    command.set_defaults(formats=_REPORT_FORMATS)


def _command(
    commands: Any, name: str, summary: str, formats: Sequence[str]
) -> argparse.ArgumentParser:
    """Add a command with the flags that all of them have."""
    added: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    output = "the ONNX file to write" if name == "export" else "write here, not to stdout"
    added.add_argument("-o", "--output", metavar="FILE", required=name == "export", help=output)
    added.add_argument(
        "--format", choices=formats, help=f"default: by the file's suffix, or {formats[0]}"
    )
    added.add_argument(
        "--target",
        default="onnxruntime",
        help="onnx, spec, onnxruntime, onnxruntime:PROVIDER, webgpu, wasm, openvino or a "
        "target file "
        "(default: %(default)s)",
    )
    added.add_argument("-q", "--quiet", action="store_true", help="show no notes and no progress")
    added.set_defaults(formats=formats)
    if name != "kernels":
        _add_translation_flags(added)
    return added


def _add_translation_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--opset", "--opset-version", type=int, help="default: the registry's, or 20"
    )
    command.add_argument(
        "--repair",
        choices=("safe", "lossy", "off"),
        default="safe",
        help="which casts may be added (default: %(default)s)",
    )
    command.add_argument(
        "--registry", metavar=_REFERENCE, help="a Registry, or a function returning one"
    )
    command.add_argument(
        "--patterns",
        metavar=_REFERENCE,
        action="append",
        default=[],
        help="a Pattern or a list of them, or a function returning either",
    )
    _add_switch(command, "--assume-finite", "no NaN or infinity arrives, so drop their guards")
    _add_switch(command, "--contrib", "allow the runtime's own operators")


def _add_model_flags(command: argparse.ArgumentParser) -> None:
    for flag in ("--input-names", "--output-names"):
        command.add_argument(
            flag, metavar="A,B", type=_names, action="extend", help="in order, with commas between"
        )
    command.add_argument(
        "--dynamic-axes",
        "--dynamic-shapes",
        metavar="INPUT:AXIS[=NAME],...",
        type=_axes,
        action="extend",
        help="the sizes that may vary, as in x:0=batch,x:1",
    )
    _add_choice(command, "--guard-sizes", "stop a run at sizes where it could differ (default: on)")
    _add_choice(command, "--expose-state", "return what forward changes (default: if it matters)")
    _add_choice(command, "--optimize", "simplify and fuse the graph (default: on)")
    _add_choice(command, "--verify", "run the file beside eager PyTorch (default: on)")
    _add_precision_flags(command)
    command.add_argument(
        "--verify-nodes", dest="verify", action="store_const", const="nodes", help="each node too"
    )
    command.add_argument(
        "--verify-inputs",
        metavar=_REFERENCE,
        help="compare on these too: a list of arguments, or a function returning one",
    )
    _add_switch(command, "--warnings-as-errors", "fail on a warning")
    _add_switch(command, "--all-notes", "show each note in full, instead of folding repeats")


def _add_precision_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--precision",
        choices=("float16", "int8", "int4"),
        help="narrow as many layers as the tolerance allows",
    )
    command.add_argument(
        "--tolerance",
        type=float,
        help="the relative error allowed (default: measured, or the precision's own)",
    )


def _add_switch(command: argparse.ArgumentParser, flag: str, summary: str) -> None:
    command.add_argument(flag, action="store_true", help=summary)


def _add_choice(command: argparse.ArgumentParser, flag: str, summary: str) -> None:
    """Add a flag with a `--no-` form. Without either, the keyword keeps its default."""
    command.add_argument(flag, action=argparse.BooleanOptionalAction, help=summary)


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty name")
    return names


def _axes(text: str) -> list[tuple[str, int, str | None]]:
    axes = []
    for item in _names(text):
        if (parts := _AXIS.fullmatch(item)) is None:
            raise argparse.ArgumentTypeError(f"{item!r} is not of the form x:0 or x:0=batch")
        axes.append((parts["input"], int(parts["axis"]), parts["name"]))
    return axes
