"""Exports samples of operators and modules, and holds each model's results against eager's.

    python -m conformance.operators --seed 3 --first 2000
    python -m conformance.operators --exporters dispatch torch --dtypes float32 --only '^fft'
    python -m conformance.operators --target openvino --runtime openvino --suites modules

The order is shuffled, so the first cases are a fair sample of all. A stopped run goes on where it
was. After changing the code, give --fresh or --retry.
"""

import argparse
import collections
import os
import pathlib
import re
import sys
import warnings

from conformance import judging, running, samples, suites, sweep
from conformance.judging import RIGHT, VERDICTS, WRONG

RESULTS = pathlib.Path(__file__).parent / "results"
EXPORTERS = ("torch", "dispatch")
LEAST_RIGHT = 0.993


def shares(results, cases):
    """Return how many of the cases were judged, and each verdict's share of them."""
    counts = collections.Counter(results[case][0] for case in cases)
    total = sum(counts[verdict] for verdict in VERDICTS)
    return total, {verdict: counts[verdict] / max(total, 1) for verdict in VERDICTS}


def grouped(cases, position, labels):
    """Group cases by their suite, which is at position 0, or by their dtype, at 2."""
    groups = {label: [case for case in cases if case[position] == label] for label in labels}
    return {label: group for label, group in groups.items() if group}


def print_table(results, groups):
    heads = [f"{exporter}: {verdict}" for exporter in results for verdict in VERDICTS]
    print("| samples | cases |", " | ".join(heads), "|\n" + "|---" * (2 + len(heads)) + "|")
    for label, cases in groups.items():
        rows = [shares(each, cases) for each in results.values()]
        cells = " | ".join(f"{share:.2%}" for _, row in rows for share in row.values())
        if cases:
            print(f"| {label} | {rows[0][0]:,} | {cells} |")


def print_cases(results, wanted, width):
    found = collections.defaultdict(list)
    for (suite, name, dtype, index), (verdict, detail) in sorted(results.items()):
        if verdict == wanted:
            start = re.search(r"AD\d+", detail)
            reason = " ".join(detail[start.start() if start else 0 :].split())
            found[suite, name].append((f"{dtype} {index}", reason[:width]))
    if found:
        print(f"\n{wanted}:")
    for (suite, name), each in found.items():
        print(f"  {suite}: {name} ({len(each)}, first {each[0][0]}): {each[0][1]}")


def parse(words=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add, flag = parser.add_argument, {"action": "store_true"}
    add("--seed", type=int, default=0, help="fixes the samples' values, and the order of cases")
    add("--suites", nargs="+", default=list(suites.SUITES), choices=suites.SUITES)
    add("--only", type=re.compile, default="", metavar="REGEX", help="names to search for")
    add("--dtypes", nargs="+", default=samples.DTYPES, choices=samples.DTYPES)
    add("--every", type=int, default=1, metavar="N", help="take every Nth case")
    add("--start", type=int, default=0, metavar="K", help="begin with the Kth case")
    add("--first", type=int, metavar="N", help="stop after N cases")
    add("--exporters", nargs="+", default=["dispatch"], choices=EXPORTERS)
    add("--opset", type=int)
    add("--target", default="onnxruntime", help="what to export for")
    runtimes = f"what runs the files: {', '.join(running.RUNTIMES)}, or module:function"
    add("--runtime", default="onnxruntime", help=runtimes)
    add("--option", action="append", default=[], metavar="NAME", help="export with NAME=True")
    add("--agreement", **flag, help="require that check passes exactly when export returns")
    add("--fresh", **flag, help="judge the chosen cases again")
    add("--retry", **flag, help="judge again those of them that were not right")
    add("--results", type=pathlib.Path, default=RESULTS, metavar="FOLDER")
    add("--workers", type=int, default=os.cpu_count())
    add("--width", type=int, default=140, help="how much of each reason to print")
    arguments = parser.parse_args(words)
    if min(arguments.every, arguments.workers) < 1:
        parser.error("--every and --workers must be at least 1")
    return arguments


def results_of(exporter, cases, arguments):
    is_ours = exporter == "dispatch"
    setting = judging.Setting(
        exporter,
        arguments.seed,
        arguments.target,
        arguments.runtime,
        arguments.opset,
        # This option also chooses the samples, which must be the same for both exporters.
        tuple(name for name in arguments.option if is_ours or name == "assume_finite"),
        arguments.agreement and is_ours,
    )
    path = arguments.results / f"{setting.name}.jsonl"
    if arguments.fresh or arguments.retry:
        right = {case for case, (verdict, _) in sweep.read(path).items() if verdict == RIGHT}
        sweep.forget(path, [case for case in cases if arguments.fresh or case not in right])
    return sweep.run(setting, cases, path, arguments.workers, suites.judge)


def main(words=None):
    """Print the tables, and return whether our exporter meets its goals."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    warnings.simplefilter("ignore")
    arguments = parse(words)
    arguments.results.mkdir(parents=True, exist_ok=True)
    every = suites.cases(arguments.seed, arguments.suites, arguments.dtypes, arguments.only.search)
    cases = every[arguments.start :: arguments.every][: arguments.first]
    if not cases:
        sys.exit("no case fits these options")
    exporters = [name for name in EXPORTERS if name in arguments.exporters]
    results = {name: results_of(name, cases, arguments) for name in exporters}
    ours = results[exporters[-1]]
    by_dtype = grouped(cases, 2, samples.DTYPES)
    telling = [case for case in cases if not ours[case][1].startswith(suites.TRIVIAL)]
    totals = {"**all**": cases, "not trivial": telling}
    print_table(results, grouped(cases, 0, suites.SUITES) | by_dtype | totals)
    for verdict in VERDICTS[1:]:
        print_cases(ours, verdict, arguments.width)
    total, share = shares(ours, cases)
    print(f"\n{len(cases):,} of {len(every):,} cases; eager answers {total:,} of them")
    details = collections.Counter(
        detail.removeprefix(f"{suites.TRIVIAL} ").partition(":")[0] for _, detail in ours.values()
    )
    print(f"right but for the order of equal elements: {details[judging.TIES]}")
    print(f"right within what rounding does to eager: {details[judging.ROUNDING]}")
    if arguments.agreement:
        print(f"check and export disagree: {details[judging.DISAGREES]}")
    lost = []
    if len(results) == len(EXPORTERS):
        lost = [case for case in cases if results["torch"][case][0] == RIGHT != ours[case][0]]
        print(f"lost against torch: {lost}")
    is_good = share[RIGHT] >= LEAST_RIGHT and not share[WRONG] and not lost
    return "dispatch" not in results or is_good


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
