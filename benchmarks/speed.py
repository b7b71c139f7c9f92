"""Measures each speed goal as a ratio within one run, draws them, and fails if one is missed.

python -m benchmarks.speed
"""

import statistics
import warnings

from benchmarks import charts, exports, latency, models, timing


def in_turns(function, *arguments):
    """Return the medians of a function's figures for each argument, each run in a new process."""
    rounds = [
        [timing.in_new_process("benchmarks.exports", function, argument) for argument in arguments]
        for _ in range(3)
    ]
    return [
        [statistics.median(figure) for figure in zip(*runs, strict=True)]
        for runs in zip(*rounds, strict=True)
    ]


def growth(values):
    """The most that a larger graph costs per node, against the smallest."""
    return max(values[1:]) / values[0]


def measures():
    """Yield (what, ratio, its goal, the figures behind it)."""
    for name in models.NAMES:
        ours, theirs, floor = latency.warm(name)
        figures = f"{ours:.2f} µs, torch {theirs:.2f}, dict lookup {floor:.2f}"
        yield f"Warm dispatch / torch's, {name}", ours / theirs, 0.4, figures
    for name in models.NAMES:
        ours, floor = latency.cold(name)
        yield f"First sight / dict lookup, {name}", ours / floor, 30, f"{ours:.1f} µs, {floor:.2f}"

    warm, cold = latency.many_overloads()
    yield (
        "1,000 overloads / one, warm",
        warm[1000] / warm[1],
        1.3,
        f"{warm[1000]:.2f} µs, {warm[1]:.2f}",
    )
    yield (
        "1,000 overloads / 10 times 100, cold",
        cold[1000] / cold[100] / 10,
        1.3,
        f"{cold[1000]:.0f} µs, {cold[100]:.0f}",
    )

    loads = in_turns("load_registry", "ours", "torch")
    for index, (which, goal) in enumerate([("first", 0.25), ("later", 0.02)]):
        ours, theirs = (side[index] for side in loads)
        yield (
            f"Registry / torch's, {which} call",
            ours / theirs,
            goal,
            f"{1e3 * ours:.3g} ms, {1e3 * theirs:.0f}",
        )

    ours, theirs = exports.small()
    yield "Repeated small export / torch's", ours / theirs, 0.45, f"{ours:.2f} s, {theirs:.2f}"
    ours, theirs = in_turns("large", "ours", "torch")
    yield (
        "Large export / torch's, time",
        ours[0] / theirs[0],
        0.5,
        f"{ours[0]:.1f} s, {theirs[0]:.1f}; {ours[2]:,} nodes",
    )
    yield (
        "Large export / torch's, peak memory",
        ours[1] / theirs[1],
        1.1,
        f"{ours[1]:.0f} MB, {theirs[1]:.0f}",
    )

    for subject, units, found in [
        ("Dispatch, to 200,000 nodes", ("µs", "bytes"), latency.scaling([2_000, 20_000, 200_000])),
        ("Check, to 20,000 nodes", ("ms", "kB"), in_turns("check_chain", 2_000, 20_000)),
    ]:
        for what, unit, values in zip(
            ("time", "memory"), units, zip(*found, strict=True), strict=True
        ):
            figures = ", ".join(f"{value:.3g}" for value in values)
            yield f"{subject}, {what} per node / at 2,000", growth(values), 1.3, f"{figures} {unit}"


def draw(rows):
    chart, panel = charts.figure(1, 0.3 * len(rows) + 1)
    used = [100 * ratio / goal for _, ratio, goal, _ in rows]
    colours = [charts.GOOD if share <= 100 else charts.BAD for share in used]
    bars = panel.barh([row[0] for row in rows], used, color=colours)
    panel.bar_label(
        bars, [f" {ratio:.2g} (goal {goal:g})" for _, ratio, goal, _ in rows], fontsize=8
    )
    panel.axvline(100, color=charts.NEUTRAL, zorder=0)
    panel.set(xlabel="% of the goal; shorter is faster", xlim=(0, max(130, 1.3 * max(used))))
    panel.invert_yaxis()
    charts.save(chart, "speed.svg")


def main():
    warnings.simplefilter("ignore")
    rows = []
    print("| Measure | Ratio | Goal | Figures |\n|---|---|---|---|")
    for what, ratio, goal, figures in measures():
        rows.append((what, ratio, goal, figures))
        print(f"| {what} | {ratio:.3g} | {goal:g} | {figures} |", flush=True)
    draw(rows)
    missed = [what for what, ratio, goal, _ in rows if ratio > goal]
    assert not missed, missed


if __name__ == "__main__":
    main()
