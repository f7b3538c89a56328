"""One bar for each job: how many times faster than its fastest rival."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.runner import Record


def plot_ratios(records: list[Record], path: Path) -> None:
    records = [record for record in records if record["rival"]]
    figure = Figure(figsize=(10, 1.2 + 0.28 * len(records)), layout="constrained")
    axes = figure.subplots()
    ratios = [record["ratio"] for record in records]
    aims = [record["aim"] for record in records]
    colours = ["#2a78b5" if r["ratio"] >= r["aim"] else "#d1602a" for r in records]
    positions = range(len(records))
    bars = axes.barh(positions, ratios, color=colours, tick_label=[r["name"] for r in records])
    axes.bar_label(bars, [f"{r['ratio']:.1f}x {r['rival']}" for r in records], padding=4, size=8)
    axes.scatter(aims, positions, marker="|", color="black", label="aim", zorder=3)
    axes.set(xscale="log", xlabel="times faster than the fastest rival", ylim=(len(records), -1))
    axes.set_xlim(0.5, 3 * max(ratios, default=1))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=110)
