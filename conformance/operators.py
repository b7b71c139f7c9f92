"""Exports PyTorch's operator samples with torch's exporter and with ours, and runs each model.

    python -m conformance.operators --seed 3
    python -m conformance.operators --exporters dispatch --dtypes float32 --only '^fft' --fresh

A stopped run goes on where it was. After changing the code, give --fresh or --retry.
"""

import argparse
import collections
import os
import pathlib
import re
import sys

from conformance import judging, samples, sweep
from conformance.judging import FAILS_LATE, RIGHT, VERDICTS, WRONG

RESULTS = pathlib.Path(__file__).parent / "results"
EXPORTERS = {"torch": "torch.onnx.export", "dispatch": "dispatch.export"}
LEAST_RIGHT, MOST_BROKEN = 0.98, 0.001


def shares(results, cases):
    """Return how many of the cases were judged, and each verdict's share of them."""
    counts = collections.Counter(results[case][0] for case in cases)
    total = sum(counts[verdict] for verdict in VERDICTS)
    return total, {verdict: counts[verdict] / max(total, 1) for verdict in VERDICTS}


def by_dtype(cases):
    groups = {dtype: [case for case in cases if case[1] == dtype] for dtype in samples.DTYPES}
    return {dtype: group for dtype, group in groups.items() if group}


def by_family(cases):
    groups = {name: [] for name in samples.FAMILIES}
    for case in cases:
        groups[samples.family(case[0])].append(case)
    core = groups.pop(samples.CORE)
    rest = [case for group in groups.values() for case in group]
    return {"core operators": core, "other families": rest} | {
        f"of which {name}": group for name, group in groups.items()
    }


def print_table(results, groups):
    heads = [f"{exporter}: {verdict}" for exporter in results for verdict in VERDICTS]
    print("| samples | cases |", " | ".join(heads), "|\n" + "|---" * (2 + len(heads)) + "|")
    for label, cases in groups.items():
        rows = [shares(each, cases) for each in results.values()]
        cells = " | ".join(f"{share:.1%}" for _, row in rows for share in row.values())
        if cases:
            print(f"| {label} | {rows[0][0]:,} | {cells} |")


def print_cases(results, wanted, width):
    found = collections.defaultdict(list)
    for (name, dtype), (verdict, detail) in sorted(results.items()):
        if verdict == wanted:
            start = re.search(r"AD\d+", detail)
            reason = " ".join(detail[start.start() if start else 0 :].split())
            found[name].append((dtype, reason[:width]))
    if found:
        print(f"\n{wanted}:")
    for name, each in found.items():
        print(f"  {name} ({', '.join(dtype for dtype, _ in each)}): {each[0][1]}")


def draw(results, groups, name):
    from benchmarks import charts

    colours = (charts.GOOD, charts.NEUTRAL, "#8fb8de", "#eda338", charts.BAD)
    chart, panels = charts.figure(2, 4)
    for panel, (exporter, each) in zip(panels, results.items(), strict=True):
        rows = [shares(each, cases)[1] for cases in groups.values()]
        starts = [0.0] * len(rows)
        for verdict, colour in zip(VERDICTS, colours, strict=True):
            widths = [100 * row[verdict] for row in rows]
            bars = panel.barh(list(groups), widths, left=starts, color=colour, label=verdict)
            starts = [start + width for start, width in zip(starts, widths, strict=True)]
            if verdict == RIGHT:
                panel.bar_label(bars, fmt="%.0f%%", label_type="center", color="white")
        panel.set(title=EXPORTERS[exporter], xlim=(0, 100), xlabel="% of samples")
    panels[0].invert_yaxis()
    chart.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    charts.save(chart, name)


def parse(words=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add, flag = parser.add_argument, {"action": "store_true"}
    add("--seed", type=int, default=0, help="picks each case's sample")
    add("--only", type=re.compile, default="", metavar="REGEX", help="OpInfo names to search for")
    add("--families", nargs="+", default=samples.FAMILIES, choices=samples.FAMILIES)
    add("--dtypes", nargs="+", default=samples.DTYPES, choices=samples.DTYPES)
    add("--every", type=int, default=1, metavar="N", help="take every Nth case")
    add("--start", type=int, default=0, metavar="K", help="begin with the Kth case")
    add("--exporters", nargs="+", default=list(EXPORTERS), choices=EXPORTERS)
    add("--opset", type=int)
    add("--target", default="onnxruntime", help='with "openvino", models also run there')
    add("--option", action="append", default=[], metavar="NAME", help="export with NAME=True")
    add("--resized", **flag, help="make every size dynamic, and run at other sizes too")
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
        arguments.opset,
        # This option also chooses the samples, which must be the same for both exporters.
        tuple(name for name in arguments.option if is_ours or name == "assume_finite"),
        arguments.resized,
        arguments.agreement and is_ours,
    )
    path = arguments.results / f"{setting.name}.jsonl"
    if arguments.fresh or arguments.retry:
        right = {case for case, (verdict, _) in sweep.read(path).items() if verdict == RIGHT}
        sweep.forget(path, [case for case in cases if arguments.fresh or case not in right])
    return sweep.run(setting, cases, path, arguments.workers)


def main(words=None):
    """Print the tables, and return whether our exporter meets its goals."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    arguments = parse(words)
    arguments.results.mkdir(parents=True, exist_ok=True)
    cases = [
        case
        for case in samples.cases(arguments.dtypes)
        if arguments.only.search(case[0]) and samples.family(case[0]) in arguments.families
    ][arguments.start :: arguments.every]
    if not cases:
        sys.exit("no case fits these options")
    exporters = [name for name in EXPORTERS if name in arguments.exporters]
    results = {name: results_of(name, cases, arguments) for name in exporters}
    print_table(results, by_dtype(cases) | {"**all**": cases} | by_family(cases))
    ours = results[exporters[-1]]
    for verdict in VERDICTS[1:]:
        print_cases(ours, verdict, arguments.width)
    details = collections.Counter(detail.partition(":")[0] for _, detail in ours.values())
    print(f"\nright but for the order of equal elements: {details['ties']}")
    print(f"right only when held against eager's float64: {details[judging.ROUNDING]}")
    if arguments.resized:
        print(f"right, but with no other size to run at: {details['no other size']}")
    if arguments.agreement:
        print(f"check and export disagree: {details[judging.DISAGREES]}")
    lost = []
    if len(results) == len(EXPORTERS):
        lost = [case for case in cases if results["torch"][case][0] == RIGHT != ours[case][0]]
        print(f"lost against torch: {lost}")
        draw(results, by_dtype(cases), "conformance.svg")
    _, share = shares(ours, cases)
    is_sound = share[FAILS_LATE] + share[WRONG] <= MOST_BROKEN and not details[judging.DISAGREES]
    return "dispatch" not in results or (share[RIGHT] >= LEAST_RIGHT and is_sound and not lost)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
