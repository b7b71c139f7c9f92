"""The look that the benchmarks' charts share."""

import pathlib

import matplotlib

matplotlib.use("svg")
matplotlib.rcParams |= {
    "svg.fonttype": "none",
    "svg.hashsalt": "aten-dispatch",
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
}

from matplotlib import pyplot  # noqa: E402

RESULTS = pathlib.Path(__file__).parent / "results"
GOOD, NEUTRAL, BAD = "#2f7fc1", "#c4c9cf", "#d1492e"


def figure(columns, height):
    return pyplot.subplots(1, columns, figsize=(9, height), layout="constrained", sharey=True)


def save(chart, name):
    RESULTS.mkdir(exist_ok=True)
    chart.savefig(RESULTS / name, metadata={"Date": None})
    print(f"chart: {RESULTS / name}")
