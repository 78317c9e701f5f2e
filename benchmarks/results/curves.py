"""The manual's learning curves: a panel for each result, with a line for each training seed."""

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.results.record import Results
from scrimmage.report.plots import STYLE, rendered

_COLUMNS = 4


def curves(results: Results) -> Figure:
    rows = -(-len(results) // _COLUMNS)
    figure = Figure(figsize=(8, 0.4 + 1.7 * rows), layout="constrained")
    panels = figure.subplots(rows, _COLUMNS, sharex=True, sharey=True, squeeze=False).flatten()
    for axes, runs in zip(panels, results.values(), strict=False):
        axes.set(title=" + ".join(runs[0].algos), ylim=(-0.03, 1.03))
        for run in runs:
            counted = [(p.tokens / 1000, p.score) for p in run.curve if p.tokens is not None]
            axes.plot(*zip(*counted, strict=True), linewidth=1.2)
    for unused in panels[len(results) :]:
        unused.remove()
    figure.supxlabel("thousands of tokens computed in training")
    figure.supylabel("validation score")
    return figure


def curves_svg(results: Results) -> bytes:
    with rc_context(STYLE | {"svg.fonttype": "none"}):  # as text, at a fraction of the size
        return rendered(curves(results).axes[0], "svg")
