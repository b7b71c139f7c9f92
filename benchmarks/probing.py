"""Measures what probing OpenVINO adds to a tiny Llama's first export, and that a second needs none.

python -m benchmarks.probing
"""

import os
import tempfile

import dispatch
from benchmarks import models, timing
from dispatch.targets import selection

MOST_ADDED_SECONDS = 30


def export(cache):
    """Return the seconds that a verified export takes, and the number of probes that it starts."""
    os.environ["ATEN_DISPATCH_CACHE"] = cache
    model, inputs = models.build("llama"), models.inputs("llama")
    options = {"dynamic_shapes": models.dynamic_shapes("llama"), "target": "openvino"}
    seconds = timing.seconds(lambda: dispatch.export(model, inputs, verify=True, **options))
    return seconds, selection.select("openvino").probes_run


def main():
    with tempfile.TemporaryDirectory() as cache:
        first, first_probes = timing.in_new_process("benchmarks.probing", "export", cache)
        second, second_probes = timing.in_new_process("benchmarks.probing", "export", cache)
    print(f"First export: {first:.1f} s, {first_probes} probes")
    print(f"Second export: {second:.1f} s, {second_probes} probes")
    assert first_probes > 0
    assert second_probes == 0
    assert first - second <= MOST_ADDED_SECONDS


if __name__ == "__main__":
    main()
