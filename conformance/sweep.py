"""Judges samples in worker processes, and keeps each verdict in a file."""

import contextlib
import gc
import json
import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import warnings

import torch

from conformance import judging, samples

SECONDS_PER_CASE = 120


def _work(connection, setting, judge):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    # Small programs repeat no call, so filling this cache only takes time.
    torch._dynamo.config.fake_tensor_cache_enabled = False
    # Failed captures print whole graphs.
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    while case := connection.recv():
        signal.alarm(SECONDS_PER_CASE)
        try:
            verdict = judge(setting, *case)
        except Exception as error:
            # What cannot be judged must not count as right.
            verdict = judging.FAILS_LATE, f"judge: {error!r:.400}"
        connection.send(verdict)


def _warm_up(setting):
    """Import and build everything once, so that a worker starts at no cost."""
    torch.set_num_threads(1)
    with contextlib.suppress(Exception):
        setting.export(samples.Sample(torch.sin, [torch.ones(2)], {}))
    gc.freeze()
    # A case leaves little garbage, and looking for it costs a tenth of the time.
    gc.set_threshold(20_000)


def read(path):
    """Return {case: (verdict, detail)}. Later lines count, and one that was cut short does not."""
    lines = path.read_text().splitlines() if path.exists() else ()
    rows = [json.loads(line) for line in lines if line.endswith('"]')]
    return {tuple(case): (verdict, detail) for *case, verdict, detail in rows}


def forget(path, cases):
    """Take cases out of a results file, so that they are judged again."""
    unwanted = set(cases)
    rows = [[*case, *found] for case, found in read(path).items() if case not in unwanted]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def run(setting, cases, path, workers, judge):
    """Judge the cases that `path` lacks. A worker that dies counts as a model that fails late."""
    done = read(path)
    waiting = [case for case in reversed(cases) if case not in done]
    context = multiprocessing.get_context("fork")
    busy, processes = {}, []

    def assign(connection=None):
        if connection is None:
            connection, theirs = context.Pipe()
            processes.append(context.Process(target=_work, args=(theirs, setting, judge)))
            processes[-1].start()
            theirs.close()
        busy[connection] = waiting.pop()
        connection.send(busy[connection])

    if waiting:
        _warm_up(setting)
    with path.open("a") as results, contextlib.ExitStack() as stack:
        # An interruption may have left half a line.
        results.write("\n" * bool(results.tell()))
        stack.callback(lambda: [process.kill() for process in processes])
        for _ in range(min(workers, len(waiting))):
            assign()
        while busy:
            for connection in multiprocessing.connection.wait(busy):
                case = busy.pop(connection)
                try:
                    verdict = connection.recv()
                except EOFError:
                    verdict, connection = (judging.FAILS_LATE, "crash or time-out"), None
                print(json.dumps([*case, *verdict]), file=results, flush=True)
                if waiting:
                    assign(connection)
                elif connection:
                    connection.send(None)
    done = read(path)
    return {case: done[case] for case in cases}
