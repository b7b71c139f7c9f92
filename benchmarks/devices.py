"""Counts the copies and kernels of sixteen models on the WebGPU provider, beside torch's exports.

    python -m benchmarks.devices
    python -m benchmarks.devices --models llama --dtypes float16 --fresh

Counts come from the runtime's profile, and hold on any GPU. With --time it also times each file,
which means something only on a real one. torch's counts are kept in benchmarks/results/.
"""

import argparse
import collections
import json
import pathlib
import statistics
import sys
import tempfile
import timeit
import warnings

import onnxruntime
import torch

import dispatch
from benchmarks import device_models
from dispatch.targets import selection
from dispatch.targets.onnxruntime.devices import placement
from dispatch.targets.webgpu import sessions

RESULTS = pathlib.Path(__file__).parent / "results/devices.json"
DTYPES = ("float32", "float16")
# Batch and length. The example's come first, and the last is long enough for other kernels.
SIZES = [(2, 7), (1, 3), (3, 40)]
# The largest error that counts as right, as a share of the largest result.
TOLERANCES = {"float32": 1e-4, "float16": 1e-2}
MOST_COPIES, MOST_KERNELS, LEAST_AGREEMENT = 0.4, 0.75, 0.98


def feeds_of(session, inputs):
    return {item.name: x.numpy() for item, x in zip(session.get_inputs(), inputs, strict=True)}


def profile(data, inputs):
    """Run a serialised model once. Return the session, and (name, operator, provider) by node."""
    with tempfile.TemporaryDirectory() as folder:
        options = sessions.session_options()
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = onnxruntime.InferenceSession(data, options, enable_fallback=False)
        session.run(None, feeds_of(session, inputs))
        events = json.loads(pathlib.Path(session.end_profiling()).read_text())
    return session, [
        (
            event["name"].removesuffix("_kernel_time"),
            *map(event["args"].get, ("op_name", "provider")),
        )
        for event in events
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time")
    ]


def count(nodes):
    """Return the number of copies, and that of the other nodes on the device."""
    on_device = [operator for _, operator, provider in nodes if provider == sessions.WEBGPU]
    copies = sum(operator.startswith("Memcpy") for operator in on_device)
    return {"copies": copies, "kernels": len(on_device) - copies}


def predictions(model, nodes):
    """Hold the predicted placement against a profile. The runtime renames the nodes it fuses."""
    device = selection.select("webgpu").device(model.opset_imports[""])
    placements = placement.of_model(model, device)
    predicted = {node.name: node in item.on_device for item in placements for node in item.graph}
    found = [
        predicted[name] == (provider == sessions.WEBGPU) if name in predicted else None
        for name, operator, provider in nodes
        if not operator.startswith("Memcpy")
    ]
    return {
        "agree": found.count(True),
        "disagree": found.count(False),
        "renamed": found.count(None),
        "predicted copies": sum(len(list(item.copies())) for item in placements),
    }


def error_of(session, model, inputs):
    (actual,), expected = session.run(None, feeds_of(session, inputs)), model(*inputs).float()
    assert actual.shape == expected.shape
    errors = (torch.from_numpy(actual).float() - expected).abs().nan_to_num(torch.inf)
    return (errors.max() / expected.abs().max()).item()


def export(exporter, name, dtype, layers=device_models.LAYERS):
    """Return the eager model and its export."""
    model = device_models.build(name, getattr(torch, dtype), layers)
    example = device_models.inputs(name, getattr(torch, dtype), *SIZES[0])
    shapes = device_models.dynamic_shapes(name)
    if exporter == "torch":
        return model, torch.onnx.export(model, example, dynamic_shapes=shapes, verbose=False)
    keywords = {"target": "webgpu", "contrib": True, "verify": False}
    return model, dispatch.export(model, example, dynamic_shapes=shapes, **keywords)


@torch.no_grad()
def measure(exporter, name, dtype, arguments):
    model, program = export(exporter, name, dtype, arguments.layers)
    calls = [device_models.inputs(name, getattr(torch, dtype), *size) for size in SIZES]
    session, nodes = profile(program.model_proto.SerializeToString(), calls[0])
    found = count(nodes) | predictions(program.model, nodes)
    found["error"] = max(error_of(session, model, inputs) for inputs in calls)
    if arguments.time:
        feeds = feeds_of(session, calls[-1])
        times = timeit.repeat(lambda: session.run(None, feeds), number=1, repeat=30)
        found["milliseconds"] = 1000 * statistics.median(times)
    return found


def parse():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--models", nargs="+", default=device_models.NAMES, choices=device_models.NAMES)
    add("--dtypes", nargs="+", default=DTYPES, choices=DTYPES)
    add("--layers", type=int, default=device_models.LAYERS)
    add("--fresh", action="store_true", help="measure torch's exports again")
    add("--time", action="store_true", help="time each file; implies --fresh")
    return parser.parse_args()


def main():
    """Print the table, and return whether the goals are met."""
    warnings.simplefilter("ignore")
    arguments = parse()
    RESULTS.parent.mkdir(exist_ok=True)
    kept = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    columns = ["copies", "kernels", "error", *["milliseconds"] * arguments.time]
    print("| Model |", " | ".join(f"{column}, ours and torch's" for column in columns), "|")
    print("|---" * (1 + len(columns)) + "|")
    totals, is_good = {"ours": collections.Counter(), "torch": collections.Counter()}, True
    for name, dtype in [(name, dtype) for name in arguments.models for dtype in arguments.dtypes]:
        key = f"{name} {dtype} {arguments.layers} {torch.__version__} {onnxruntime.__version__}"
        if key not in kept or arguments.fresh or arguments.time:
            kept[key] = measure("torch", name, dtype, arguments)
            RESULTS.write_text(json.dumps(kept, indent=1))
        ours, theirs = measure("dispatch", name, dtype, arguments), kept[key]
        cells = (f"{ours[column]:.4g} and {theirs[column]:.4g}" for column in columns)
        print(f"| {name}, {dtype} |", " | ".join(cells), "|", flush=True)
        is_good &= ours["error"] <= TOLERANCES[dtype]
        is_good &= all(ours[column] <= theirs[column] for column in columns[:2])
        totals["ours"].update(ours)
        totals["torch"].update(theirs)
    for column, most in [("copies", MOST_COPIES), ("kernels", MOST_KERNELS)]:
        ours, theirs = totals["ours"][column], totals["torch"][column]
        print(f"{column}: {ours} against {theirs}, or {ours / max(theirs, 1):.2f} times")
        is_good &= ours <= most * theirs
    for exporter, total in totals.items():
        named = total["agree"] + total["disagree"]
        print(
            f"{exporter}: the provider of {total['agree']} of {named} nodes is as predicted, and "
            f"{total['renamed']} more are made on loading; {total['predicted copies']} copies "
            f"predicted and {total['copies']} found"
        )
        is_good &= total["agree"] >= LEAST_AGREEMENT * named
    return is_good


if __name__ == "__main__":
    sys.exit(not main())
