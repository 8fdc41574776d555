"""Report a run: a progress bar and scores on standard error, curves and previews in TensorBoard."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from rich.console import Console
from rich.progress import Progress
from torch.utils.tensorboard import SummaryWriter

from derain.datasets.images import RgbImage

_STEPS_PER_POINT = 20


class Monitor:
    """Logs to the directory `run`, from step `first_step` + 1."""

    def __init__(self, run: Path, first_step: int) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._bar = Progress(console=self._console, disable=not self._console.is_terminal)
        self._task = self._bar.add_task("training", total=1)
        # Points that a killed run wrote after its last checkpoint are dropped.
        self._writer = SummaryWriter(str(run), purge_step=first_step + 1)
        self._recent: defaultdict[str, list[float]] = defaultdict(list)
        self._bar.start()

    def close(self) -> None:
        self._bar.stop()
        self._writer.close()

    def log_step(self, step: int, fraction: float, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            self._recent[name].append(value)
        description = f"step {step}, loss {metrics['loss']:.3f}"
        self._bar.update(self._task, completed=fraction, description=description)
        if step % _STEPS_PER_POINT == 0 or fraction >= 1:
            for name, values in self._recent.items():
                self._writer.add_scalar(f"training/{name}", fmean(values), step)
            self._recent.clear()

    def log_validation(self, step: int, metrics: dict[str, float], preview: RgbImage | None) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, step)
        if preview is not None:
            self._writer.add_image("rainy, derained, clean", preview, step, dataformats="HWC")
        self._console.print(f"step {step}: {_format_metrics(metrics)}")

    def log_start(self, notice: str, initial_metrics: dict[str, float]) -> None:
        if notice:
            self._console.print(notice)
        if initial_metrics:
            self._console.print(f"before training: {_format_metrics(initial_metrics)}")

    def log_comparison(self, before: dict[str, float], after: dict[str, float]) -> None:
        """Print each score before and after the run. The crops count only if there is no data set."""
        names = [name for name in after if name in before and not name.startswith("ssim/")]
        for name in [name for name in names if not name.endswith("/crops")] or names:
            change = after[name] - before[name]
            line = f"{name}: {before[name]:.2f} before, {after[name]:.2f} after ({change:+.2f})"
            self._console.print(line + "; the run made the model worse here" * (round(change, 2) < 0))


def _format_metrics(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.2f}" for name, value in metrics.items() if not name.startswith("ssim/"))
