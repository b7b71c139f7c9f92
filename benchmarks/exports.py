"""Whole exports and checks. Most of these are meant to run in a process of their own."""

import functools
import importlib

import torch

import dispatch
from benchmarks import timing


def load_registry(whose):
    """Return the seconds of the first call and of a later one, after the overloads' imports."""
    from torch.onnx._internal.exporter import _registration

    # Both exporters import these, and torch's does so only inside the call.
    importlib.import_module("onnxscript.function_libs.torch_lib.ops")
    importlib.import_module("torch.onnx._internal.exporter._torchlib.ops")
    importlib.import_module("dispatch.overloads")
    owner = dispatch.Registry if whose == "ours" else _registration.ONNXRegistry
    load = functools.partial(owner.from_torchlib, 20)
    return timing.seconds(load), timing.medians([load], 3)[0]


def exporters(model, inputs):
    return {
        "ours": lambda: dispatch.export(model, inputs, verify=False),
        "torch": lambda: torch.onnx.export(model, inputs, verbose=False),
    }


def small():
    """Return the seconds of a repeated export of a two-layer BERT: ours, and torch's."""
    from benchmarks import models

    runs = exporters(models.build("bert"), models.inputs("bert")).values()
    for run in runs:
        run()
    return timing.medians(runs, 7)


def large(whose):
    """Return seconds, peak megabytes and FX nodes for one export of a deep Llama."""
    from benchmarks import models

    run, programs = exporters(models.build("llama", layers=35), models.inputs("llama"))[whose], []
    time = timing.seconds(lambda: programs.append(run()))
    calls = [
        node for node in programs[0].exported_program.graph.nodes if node.op == "call_function"
    ]
    return time, timing.peak_megabytes(), len(calls)


def check_chain(length):
    """Return milliseconds and kilobytes per node for `check` of a chain of operators."""

    def chain(count):
        def model(x):
            for _ in range(count // 4):
                x = (x * 0.5).tanh() + x.relu()
            return x

        return model

    x = torch.ones(4, 4, dtype=torch.bfloat16)
    dispatch.check(chain(40), (x,), verify=False)
    before, reports = timing.peak_megabytes(), []
    time = timing.seconds(lambda: reports.append(dispatch.check(chain(length), (x,), verify=False)))
    assert reports[0].ok and sum(item.count for item in reports[0].diagnostics) == length
    return 1e3 * time / length, 1024 * (timing.peak_megabytes() - before) / length
