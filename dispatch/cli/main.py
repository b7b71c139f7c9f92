"""Parses the command line. Nothing here imports torch, so that help comes at once."""

import argparse
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Sequence

from dispatch.version import VERSION

CLEAN, FINDINGS, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130

_REPORT_FORMATS = ("text", "json", "markdown", "sarif")
_MODEL_HELP = "a .pt2 file, or file.py:function returning (model, args); both kinds run code"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="aten-dispatch",
        description="Export PyTorch models to ONNX that their target runs, or learn why not.",
        epilog="Exit status: 0 if clean, 1 for findings, 2 for bad usage or input.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, summary: str, formats: Sequence[str], output: str = "write here, not to stdout"
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument("-o", "--output", metavar="FILE", required=name == "export", help=output)
        added.add_argument(
            "--format", choices=formats, help=f"default: by the file's suffix, or {formats[0]}"
        )
        added.add_argument(
            "--target",
            default="onnxruntime" if name == "kernels" else "onnx",
            help="onnx, onnxruntime, onnxruntime:PROVIDER or a target file (default: %(default)s)",
        )
        added.set_defaults(formats=formats)
        if name != "kernels":
            added.add_argument("--opset", type=int, help="default: the registry's, or 20")
            added.add_argument(
                "--repair",
                choices=("safe", "lossy", "off"),
                default="safe",
                help="which casts may be added (default: %(default)s)",
            )
            added.add_argument(
                "--registry", metavar="FILE.py:NAME", help="a Registry, or a function returning one"
            )
        return added

    check = command("check", "report every problem of a model", _REPORT_FORMATS)
    check.add_argument("--dtype", help="convert the model to each of these, as in bfloat16,float16")
    export = command("export", "export a model", _REPORT_FORMATS, "the ONNX file to write")
    export.add_argument("--report", metavar="FILE", help="write the report here, even on failure")
    for added in (check, export):
        added.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
        added.add_argument("--verify", action="store_true", help="compare with eager PyTorch")
        added.add_argument(
            "--verify-nodes",
            dest="verify",
            action="store_const",
            const="nodes",
            help="each node too",
        )
        added.add_argument("--warnings-as-errors", action="store_true", help="fail on a warning")

    tables = ("text", "json", "markdown")
    explain = command("explain", "rank the candidates for a call, or explain a code", tables)
    explain.add_argument("subject", metavar="OPERATOR|CODE", help="as in aten::add.Tensor or AD101")
    explain.add_argument(
        "arguments", metavar="ARGUMENT", nargs="*", help="float32, 'int64[2,3]', 2.5 or name=value"
    )
    scan = command("scan", "measure coverage of operator logs or tables", _REPORT_FORMATS)
    scan.add_argument("paths", metavar="PATH", nargs="+", help="a file, or a folder of .txt files")
    ops = command("ops", "show support by operator and dtype", (*tables, "html"))
    ops.add_argument("pattern", metavar="PATTERN", nargs="?", default="", help="a part or a glob")
    command("kernels", "write the installed ONNX Runtime's target file", ("json",))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = _parser().parse_args(argv)
    # The report is this program's output. Our log would repeat it, and torch's adds tracebacks.
    logging.disable(logging.ERROR)
    try:
        from dispatch.diagnostics.record import printable
        from dispatch.diagnostics.report import DispatchError

        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                name = "models" if arguments.command in ("check", "export") else arguments.command
                return int(importlib.import_module(f"dispatch.cli.{name}").run(arguments))
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return CLEAN
        except DispatchError as error:
            print(error, file=sys.stderr)
        except (ValueError, TypeError, OSError, ImportError) as error:
            print(f"aten-dispatch: error: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        logging.disable(logging.NOTSET)
