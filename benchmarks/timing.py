"""Interleaved timing, and measurements that need a process of their own."""

import gc
import json
import statistics
import subprocess
import sys
import time


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def medians(functions, rounds):
    """Time each function in turn, again and again, so that all meet the same machine."""
    gc.collect()
    times = [[seconds(function) for function in functions] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def peak_megabytes():
    with open("/proc/self/status") as status:
        # Unlike ru_maxrss, this starts afresh in a new process.
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def in_new_process(module, function, *args):
    """Return what a benchmark's function returns when it is the first thing that Python runs."""
    code = f"import json, {module} as m; print(json.dumps(m.{function}(*{args!r})))"
    command = [sys.executable, "-W", "ignore", "-c", code]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])
