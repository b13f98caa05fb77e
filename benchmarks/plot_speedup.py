"""Draw speed-up against size from the JSON of `popkit bench FILE --baseline`. Needs matplotlib.

python benchmarks/plot_speedup.py docs/speedup.svg RUN.json...
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = {"eigh": "#0072b2", "cholesky": "#d55e00"}


def main(picture: str, *results: str) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "popkit"})
    figure, axes = plt.subplots(figsize=(8, 4.2), layout="constrained")
    for name in results:
        result = json.loads(Path(name).read_text(encoding="utf-8"))
        run, comparison = result["runs"][-1], result["comparisons"][-1]
        timed = [
            (case["spec"]["n"], ratio["speedup"])
            for case, ratio in zip(run["cases"], comparison["cases"], strict=True)
            if ratio
        ]
        listed = run["cases"][0]["index"] is not None
        colour = COLOURS[run["board"]]
        axes.scatter(
            *zip(*timed, strict=True),
            edgecolors=colour,
            facecolors=colour if listed else "none",
            label=f"{run['board']}, {'ranked' if listed else 'other'} shapes",
        )
    axes.axhline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    axes.set_yticks([1, 2, 5, 10, 20, 50])
    axes.xaxis.set_major_formatter("{x:.0f}")
    axes.yaxis.set_major_formatter("{x:g}×")
    axes.set(xlabel="n", ylabel="speed-up over the vendor library", title=run["machine"]["gpu"])
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=len(results), frameon=False, fontsize="small")
    figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
