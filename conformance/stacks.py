"""Runs the README's example and a slice of the sweep on other releases of the runtime and of torch.

    python -m conformance.stacks
    python -m conformance.stacks --stacks onnxruntime-1.20.1 --every 200

Each stack is installed once into a folder of its own, which goes first on the import path. The
environment itself is left alone. The newer torch is a download of about 3 GB.
"""

import argparse
import collections
import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile

ROOT = pathlib.Path(__file__).parent.parent
FOLDER = ROOT / "benchmarks/results/stacks"
STACKS = {
    "onnxruntime-1.20.1": ["--no-deps", "onnxruntime==1.20.1"],
    "onnxruntime-openvino-1.24.1": ["--no-deps", "onnxruntime-openvino==1.24.1"],
    "torch-2.16": ["torch==2.16.*"],
}
SILENTLY_BROKEN = ("fails late", "wrong")
SHOW_VERSIONS = """
import onnxruntime
print(torch.__version__, onnxruntime.__version__)
"""


def install(folder, requirements):
    """Install into a folder, with uv if there is one, as it is much faster."""
    finished = folder / "installed"
    if finished.exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    if shutil.which("uv"):
        installer = ["uv", "pip", "install", "--python", sys.executable]
    else:
        installer = [sys.executable, "-m", "pip", "install"]
    subprocess.run([*installer, "--quiet", "--target", folder, *requirements], check=True)
    finished.touch()


def python(folder, scratch, *words):
    """Run Python on a stack, with a cache that has seen no runtime before this benchmark."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)]),
        "ATEN_DISPATCH_CACHE": str(scratch / "cache"),
        "ORT_DISABLE_TELEMETRY": "1",
    }
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)


def run_example(folder, scratch):
    """Return the versions of torch and ONNX Runtime that ran the example, or None if it failed."""
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    done = python(folder, scratch, "-c", example + SHOW_VERSIONS)
    if done.returncode:
        print(f"{folder.name}: status {done.returncode}\n{done.stderr[-2000:]}", file=sys.stderr)
        return None
    return done.stdout.split()[-2:]


def run_sweep(folder, scratch, arguments):
    """Return (operator, dtype, verdict, detail) for each case of the slice."""
    options = ["--exporters", "dispatch", "--results", scratch]
    for name in ("seed", "every", "start", "workers"):
        options += [f"--{name}", getattr(arguments, name)]
    done = python(folder, scratch, "-m", "conformance.operators", *options)
    # The sweep also exits with 1 when it misses its own goals, but then it has printed its table.
    if "| samples |" not in done.stdout:
        sys.exit(f"{folder.name}: the sweep stopped\n{done.stderr[-2000:]}")
    (results,) = scratch.glob("*.jsonl")
    rows = map(json.loads, results.read_text().splitlines())
    return [(*row[1:3], *row[-2:]) for row in rows if row[-2] != "skipped"]


def measure(name, arguments):
    """Print the stack's row of the table, and return whether it is sound."""
    folder = arguments.folder.resolve() / name
    install(folder, STACKS[name])
    with tempfile.TemporaryDirectory() as scratch:
        versions = run_example(folder, pathlib.Path(scratch))
        rows = run_sweep(folder, pathlib.Path(scratch), arguments)
    counts = collections.Counter(verdict for _, _, verdict, _ in rows)
    broken = sum(counts[verdict] for verdict in SILENTLY_BROKEN)
    example = [*versions, "right"] if versions else ["?", "?", "fails"]
    cells = [name, *example, len(rows), counts["right"], counts["refused"], broken]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    for operator, dtype, verdict, detail in rows:
        if verdict != "right":
            reason = " ".join(detail.split())[:300]
            print(f"  {operator} ({dtype}): {verdict}: {reason}", file=sys.stderr)
    return versions is not None and not broken


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--stacks", nargs="+", default=list(STACKS), choices=STACKS)
    add("--folder", type=pathlib.Path, default=FOLDER)
    add("--every", type=int, default=280, metavar="N", help="take every Nth case of the sweep")
    add("--start", type=int, default=0, metavar="K", help="begin with the Kth case")
    add("--seed", type=int, default=0)
    add("--workers", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    heads = "stack,torch,ONNX Runtime,README's example,samples,right,refused,silently broken"
    print("|", heads.replace(",", " | "), "|\n" + "|---" * len(heads.split(",")) + "|")
    outcomes = [measure(name, arguments) for name in arguments.stacks]
    return all(outcomes)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
