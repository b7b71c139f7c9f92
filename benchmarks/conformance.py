"""Exports PyTorch's operator samples with torch's exporter and with ours, and runs each model.

    python -m benchmarks.conformance --seed 3

A stopped run goes on where it was. Delete benchmarks/results after changing the code.
"""

import argparse
import collections
import os
import re

from benchmarks import charts, samples, sweep

VERDICTS = ("right", "refused", "broken")
LEAST_RIGHT, MOST_BROKEN = 0.95, 0.003


def shares(results, dtype=None):
    counts = collections.Counter(
        verdict for (_, own), (verdict, _) in results.items() if dtype in (None, own)
    )
    total = sum(counts[verdict] for verdict in VERDICTS)
    return total, [counts[verdict] / total for verdict in VERDICTS]


def print_table(results, dtypes):
    heads = [f"{exporter}: {verdict}" for exporter in results for verdict in VERDICTS]
    print("| dtype | cases |", " | ".join(heads), "|\n" + "|---" * (2 + len(heads)) + "|")
    for dtype in [*dtypes, None]:
        rows = [shares(each, dtype) for each in results.values()]
        cells = " | ".join(f"{share:.1%}" for _, row in rows for share in row)
        print(f"| {dtype or '**all**'} | {rows[0][0]:,} | {cells} |")


def print_cases(results, wanted):
    found = collections.defaultdict(list)
    for (name, dtype), (verdict, detail) in sorted(results.items()):
        if verdict == wanted:
            code = re.search(r"AD\d+", detail)
            found[code[0] if code else detail[:100], name].append(dtype)
    print(f"\n{wanted}:")
    for (reason, name), dtypes in sorted(found.items()):
        print(f"  {name} ({', '.join(dtypes)}): {reason}")


def draw(results, dtypes):
    chart, panels = charts.figure(2, 4)
    titles = {"torch": "torch.onnx.export", "dispatch": "dispatch.export"}
    for panel, (exporter, each) in zip(panels, results.items(), strict=True):
        rows = [[100 * share for share in shares(each, dtype)[1]] for dtype in dtypes]
        for index, colour in enumerate((charts.GOOD, charts.NEUTRAL, charts.BAD)):
            widths, starts = [row[index] for row in rows], [sum(row[:index]) for row in rows]
            label = ("right", "refused", "silently broken")[index]
            bars = panel.barh(dtypes, widths, left=starts, color=colour, label=label)
            if not index:
                panel.bar_label(bars, fmt="%.0f%%", label_type="center", color="white")
        panel.set(title=titles[exporter], xlim=(0, 100), xlabel="% of samples")
    panels[0].invert_yaxis()
    chart.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    charts.save(chart, "conformance.svg")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=0, help="picks each case's sample")
    parser.add_argument("--dtypes", nargs="+", default=samples.DTYPES, choices=samples.DTYPES)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    charts.RESULTS.mkdir(exist_ok=True)
    cases, seed = samples.cases(arguments.dtypes), arguments.seed
    results = {
        name: sweep.run(
            name, cases, seed, charts.RESULTS / f"{name}-{seed}.jsonl", arguments.workers
        )
        for name in sweep.EXPORTERS
    }
    theirs, ours = results.values()
    print_table(results, arguments.dtypes)
    print_cases(ours, "refused")
    print_cases(ours, "broken")
    lost = [case for case in cases if theirs[case][0] == "right" != ours[case][0]]
    ties = {
        name: sum(found == ("right", "ties") for found in each.values())
        for name, each in results.items()
    }
    print(f"\nlost against torch: {lost}\nright but for the order of equal elements: {ties}")
    draw(results, arguments.dtypes)
    _, (right, _, broken) = shares(ours)
    assert right >= LEAST_RIGHT and broken <= MOST_BROKEN and not lost


if __name__ == "__main__":
    main()
