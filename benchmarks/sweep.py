"""Runs one exporter over the samples in worker processes, and keeps each verdict in a file."""

import functools
import json
import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import warnings

import torch

from benchmarks import samples

SECONDS_PER_CASE = 120


@functools.cache
def _torch_registry():
    from torch.onnx._internal.exporter import _registration

    return _registration.ONNXRegistry.from_torchlib(20)


def export_with_torch(model, inputs):
    """Do what torch.onnx.export does, without building its registry for each sample."""
    from torch.onnx._internal.exporter import _core

    return _core.export(model, inputs, registry=_torch_registry(), opset_version=20, verbose=False)


def export_with_dispatch(model, inputs):
    import dispatch

    return dispatch.export(model, inputs, target="onnxruntime")


EXPORTERS = {"torch": export_with_torch, "dispatch": export_with_dispatch}


def _work(connection, exporter, seed):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    # Failed captures print whole graphs.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    while case := connection.recv():
        signal.alarm(SECONDS_PER_CASE)
        picked = samples.pick(*case, seed)
        connection.send(samples.judge(EXPORTERS[exporter], *picked) if picked else ("skipped", ""))


def read(path):
    """Return {(operator, dtype): (verdict, detail)} from a results file, if there is one."""
    rows = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {(name, dtype): (verdict, detail) for name, dtype, verdict, detail in rows}


def run(exporter, cases, seed, path, workers):
    """Judge the cases that `path` lacks. A worker that dies counts as a broken model."""
    done = read(path)
    waiting = [case for case in reversed(cases) if case not in done]
    context = multiprocessing.get_context("fork")
    busy = {}

    def assign(connection=None):
        if connection is None:
            connection, theirs = context.Pipe()
            context.Process(target=_work, args=(theirs, exporter, seed), daemon=True).start()
            theirs.close()
        busy[connection] = waiting.pop()
        connection.send(busy[connection])

    for _ in range(min(workers, len(waiting))):
        assign()
    with path.open("a") as results:
        while busy:
            for connection in multiprocessing.connection.wait(busy):
                case = busy.pop(connection)
                try:
                    verdict = connection.recv()
                except EOFError:
                    verdict, connection = ("broken", "native crash or time-out"), None
                print(json.dumps([*case, *verdict]), file=results, flush=True)
                if waiting:
                    assign(connection)
                elif connection:
                    connection.send(None)
    done = read(path)
    return {case: done[case] for case in cases}
