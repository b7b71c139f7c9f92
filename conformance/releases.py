"""Runs the quirk suite on each minor release of ONNX Runtime, and writes the shipped tables.

    python -m conformance.releases
    python -m conformance.releases --releases 1.20 1.26 --only attention
    python -m conformance.releases --tables

Each release is installed once into a folder of its own, and imported only by a child process.
"""

import argparse
import contextlib
import json
import lzma
import pathlib
import sys

from conformance import stacks
from dispatch.targets.onnxruntime import builds
from dispatch.targets.onnxruntime.sessions import CPU

VERSIONS = """1.17.3 1.18.1 1.19.2 1.20.1 1.21.1 1.22.1 1.23.2 1.24.4 1.25.1 1.26.0 1.27.0 1.28.0
1.29.0 1.30.0 1.31.1 1.32.0""".split()
RELEASES = {version.rpartition(".")[0]: version for version in VERSIONS}


@contextlib.contextmanager
def importable(release, root):
    """Put a release first on the import path, which child processes inherit."""
    folder = root.resolve() / f"onnxruntime-{RELEASES[release]}"
    # The oldest were built against NumPy 1.
    others = ["numpy<2", "ml_dtypes<0.6"] if release in ("1.17", "1.18") else []
    stacks.install(folder, ["--no-deps", f"onnxruntime=={RELEASES[release]}", *others])
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def write_table(release):
    """Ask the release that is importable, and keep what its CPU provider has."""
    found, _ = builds.ask()
    assert found["runtime_version"] == RELEASES[release], found["runtime_version"]
    kernels = [record for record in found["kernels"] if record["provider"] == CPU]
    found |= {"providers": [CPU], "kernels": sorted(kernels, key=repr)}
    found["schemas"].sort(key=repr)
    text = json.dumps(found, separators=(",", ":"))
    (builds.TABLES / f"{release}.json.xz").write_bytes(lzma.compress(text.encode()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--releases", nargs="+", default=list(RELEASES), choices=RELEASES)
    add("--folder", type=pathlib.Path, default=stacks.FOLDER)
    add("--tables", action="store_true", help="write the shipped tables instead")
    arguments = parser.parse_args()
    for release in arguments.releases:
        with importable(release, arguments.folder):
            write_table(release)
    return True


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
