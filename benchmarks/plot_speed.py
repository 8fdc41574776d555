"""Draw docs/speed.png: each shipped model's score against its time. It needs matplotlib.

derain bench --size 481x321 --json | python benchmarks/plot_speed.py
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

from derain import Derainer
from derain.catalog import DERAINERS

PRENET_PSNR = 29.46  # its authors' figure


def main() -> None:
    times = {row["model"]: row["ms"] for row in json.load(sys.stdin) if row["size"] == "481x321"}
    figure = Figure((7, 3.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    for model in DERAINERS:
        (psnr,) = (score["psnr"] for score in Derainer(model).card.scores if score["dataset"] == "Rain100H")
        axes.plot(times[model], psnr, "o", color="#1d5fd0")
        axes.annotate(model, (times[model], psnr), (7, -3), textcoords="offset points")
    axes.plot(times["PReNet"], PRENET_PSNR, "o", color="gray", fillstyle="none")
    label = "PReNet: its authors' score,\ntrained on this set's rain"
    axes.annotate(label, (times["PReNet"], PRENET_PSNR), (-24, -12), textcoords="offset points", ha="right")
    axes.axvline(times["EfDeRain"], color="gray", linestyle=":")
    axes.text(times["EfDeRain"] * 0.96, 25, "EfDeRain's time", rotation=90, ha="right", color="gray")
    axes.set(xscale="log", xlabel="ms for 481x321, on two cores", ylabel="PSNR on Rain100H, dB")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parent.parent / "docs/speed.png")


if __name__ == "__main__":
    main()
