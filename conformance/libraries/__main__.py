"""Export models of other libraries with dynamic sizes, and run each at other sizes and values.

Verdicts are kept in a file as they come, so a run that was stopped resumes.
"""

import argparse
import collections
import dataclasses
import io
import os
import pathlib
import re
import signal
import sys
import time

import onnx
import torch

import dispatch
from conformance import comparing, running, sweep
from conformance.judging import FAILS_LATE, REFUSED, RIGHT, WRONG
from conformance.libraries import development, held_out

LISTS = {"development": development.MODELS, "held-out": held_out.MODELS}
EXPORTERS = ("dispatch", "torch", "tracer")
RESULTS = pathlib.Path(__file__).parent.parent / "results"
TOO_SLOW, NOT_BUILT = "too slow", "not built"
# Of the largest value of a result. Random weights make deep models lose more digits than most.
TOLERANCE = 1e-3


class TimeIsUp(BaseException):
    """Not an Exception, which an exporter would take for a reason to try another way."""


@dataclasses.dataclass(frozen=True)
class Setting:
    exporter: str
    seconds: float

    def export(self, model, args=(), axes=()):
        """Return a ModelProto. Every option but the dynamic axes has its default."""
        if self.exporter == "dispatch":
            return dispatch.export(model, args, dynamic_shapes=(axes,)).model_proto
        if self.exporter == "torch":
            return torch.onnx.export(model, args, dynamic_shapes=(axes,), verbose=False).model_proto
        names, file = [f"input_{i}" for i in range(len(args))], io.BytesIO()
        named = {name: given for name, given in zip(names, axes, strict=True) if given}
        torch.onnx.export(model, args, file, dynamo=False, input_names=names, dynamic_axes=named)
        return onnx.load_from_string(file.getvalue())


def _difference(actual, expected):
    if found := comparing.difference_in_form(actual, expected):
        return found
    for position, (ours, eager) in enumerate(zip(actual, expected, strict=True)):
        finite = eager[eager.isfinite()].abs()
        allowance = TOLERANCE * finite.max().item() if len(finite) else 0.0
        if (wrong := comparing.differs(ours, eager, allowance=allowance)).any():
            return f"value: {int(wrong.sum())} of {wrong.numel()} differ (result {position})"
    return None


def _run(proto, calls):
    """A wrong answer at any size counts before a run that stops."""
    try:
        run = running.onnxruntime(proto.SerializeToString())
    except Exception as error:
        return FAILS_LATE, f"it does not load: {error}"
    verdict = RIGHT, ""
    for args, expected in calls:
        where = f"at {[list(item.shape) for item in args]}"
        # The tracer leaves out an input that it did not see used.
        names = [value.name for value in proto.graph.input]
        given = [args[int(name[6:])] for name in names] if len(names) < len(args) else args
        try:
            results = run({name: item.numpy() for name, item in zip(names, given, strict=True)})
        except Exception as error:
            verdict = (
                REFUSED if running.is_stopped_by_guard(error) else FAILS_LATE,
                f"{where}: {error}",
            )
            continue
        if found := _difference([*map(torch.from_numpy, results)], expected):
            return WRONG, f"{where}: {found}"
    return verdict


def _time_is_up(*_):
    raise TimeIsUp


def judge(setting, listed, name):
    """Return (verdict, detail) for one model. The detail starts with the export's seconds."""
    # The limit is on the processor's time, so that other work on the machine changes no verdict.
    signal.alarm(int(20 * setting.seconds))
    torch.manual_seed(0)
    # Whole models repeat their calls, unlike the samples that the workers are set up for.
    torch._dynamo.config.fake_tensor_cache_enabled = True
    try:
        case = LISTS[listed][name]()
        inputs = [case.inputs(*sizes) for sizes in case.sizes]
        model, again = case.module(), case.module()
        with torch.no_grad():
            calls = [(args, comparing.flatten(again(*map(torch.clone, args)))) for args in inputs]
            if _difference(comparing.flatten(again(*map(torch.clone, inputs[0]))), calls[0][1]):
                raise ValueError("eager's results differ from one call to the next")
        if not any(item.isfinite().any() and item.any() for item in calls[0][1]):
            raise ValueError("eager's results are empty, zero or not finite")
    except Exception as error:
        return NOT_BUILT, f"{error!r:.400}"
    signal.signal(signal.SIGPROF, _time_is_up)
    started = time.process_time()
    try:
        signal.setitimer(signal.ITIMER_PROF, setting.seconds, 1)
        proto = setting.export(model, tuple(map(torch.clone, inputs[0])), case.axes)
    except TimeIsUp:
        return TOO_SLOW, f"{setting.seconds:.0f} s"
    except Exception as error:
        return REFUSED, f"{time.process_time() - started:.0f} s {str(error)[:2500]}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    seconds = time.process_time() - started
    verdict, detail = _run(proto, calls)
    return verdict, f"{seconds:.0f} s {detail}"


def parse(words):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--list", default="development", choices=LISTS)
    add("--only", type=re.compile, default="", metavar="REGEX", help="models to search for")
    add("--exporters", nargs="+", default=list(EXPORTERS), choices=EXPORTERS)
    add("--seconds", type=float, default=120, help="the processor time that one export may take")
    add("--fresh", action="store_true", help="judge the chosen models again")
    add("--retry", action="store_true", help="judge again those of them that were not right")
    add("--results", type=pathlib.Path, default=RESULTS, metavar="FOLDER")
    add("--workers", type=int, default=os.cpu_count())
    add("--width", type=int, default=140, help="how much of each reason to print")
    return parser.parse_args(words)


def main(words=None):
    """Print the table, and return whether no model of the first exporter is wrong."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    arguments = parse(words)
    arguments.results.mkdir(parents=True, exist_ok=True)
    cases = [
        (arguments.list, name) for name in LISTS[arguments.list] if arguments.only.search(name)
    ]
    columns, results = [RIGHT, REFUSED, TOO_SLOW, FAILS_LATE, WRONG, NOT_BUILT], {}
    for exporter in arguments.exporters:
        path = arguments.results / f"libraries-{exporter}.jsonl"
        if arguments.fresh or arguments.retry:
            right = {case for case, (verdict, _) in sweep.read(path).items() if verdict == RIGHT}
            sweep.forget(path, [case for case in cases if arguments.fresh or case not in right])
        setting = Setting(exporter, arguments.seconds)
        results[exporter] = sweep.run(setting, cases, path, arguments.workers, judge)
    print("| Exporter | Models |", " | ".join(columns), "|\n|" + "---|" * (len(columns) + 2))
    for exporter, found in results.items():
        counts = collections.Counter(verdict for verdict, _ in found.values())
        print(f"| {exporter} | {len(cases)} |", " | ".join(str(counts[c]) for c in columns), "|")
    first = results[arguments.exporters[0]]
    for (_, name), (verdict, detail) in first.items():
        if verdict != RIGHT:
            print(f"{name}: {verdict}: {' '.join(detail.split())[: arguments.width]}")
    return all(verdict != WRONG for verdict, _ in first.values())


if __name__ == "__main__":
    sys.exit(not main())
