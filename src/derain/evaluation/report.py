"""The HTML report of `derain eval`: score tables, and a viewer for every image."""

import base64
import html
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory
from urllib.parse import quote

from PIL import Image

from derain.datasets.images import RgbImage
from derain.evaluation.scores import INPUT, ScoreRow
from derain.evaluation.tables import build_pivot_tables, build_table
from derain.utils.files import atomic_write, raise_if_exists
from derain.utils.tables import Table, escape_control_characters

MAX_EMBEDDED_BYTES = 32_000_000  # as Base64, and apart from each section's three examples
_MAX_IMAGE_SIZE = 1280


class Report:
    """Collects images during scoring, and then writes the page. `close` removes its temporary files.

    Args:
        path: The HTML file. Images past `MAX_EMBEDDED_BYTES` go to the directory STEM_files beside it.
        overwrite: Whether existing files are replaced. If not, they raise `DerainError` at once.
    """

    def __init__(self, path: Path, overwrite: bool) -> None:
        self._path, self._overwrite = path, overwrite
        self._overflow_directory = path.parent / f"{path.stem}_files"
        if not overwrite:
            raise_if_exists(path)
            raise_if_exists(self._overflow_directory)
        self._spool = TemporaryDirectory(prefix="derain-report-")
        self._sample_counts: Counter[str] = Counter()
        # JPEG files by data set, sample index and method. The method None is the ground truth.
        self._files: dict[tuple[str, int, str | None], Path] = {}

    def close(self) -> None:
        self._spool.cleanup()

    def add_sample(self, dataset: str, target: RgbImage, outputs: dict[str, RgbImage]) -> None:
        """Store the next sample of `dataset`. All images are H x W x 3 uint8, and `outputs` has `INPUT`."""
        for method, pixels in [(None, target), *outputs.items()]:
            file = Path(self._spool.name, f"{len(self._files)}.jpg")
            self._files[dataset, self._sample_counts[dataset], method] = file
            image = Image.fromarray(pixels)
            image.thumbnail((_MAX_IMAGE_SIZE, _MAX_IMAGE_SIZE), Image.Resampling.LANCZOS)
            image.save(file, quality=93, subsampling=0)
        self._sample_counts[dataset] += 1

    def write(self, rows: Sequence[ScoreRow], notices: Sequence[str]) -> str | None:
        """Write the page. Returns a warning if it depends on files beside it."""
        ranked_rows = [row for row in rows if row.protocol == rows[0].protocol]
        inputs = {row.dataset: row for row in ranked_rows if row.model == INPUT}
        model_rows = [row for row in ranked_rows if row.model != INPUT]
        urls, warning = self._publish_images(model_rows)
        parts = [f'<p class="notice">{_escape(notice)}</p>' for notice in [*notices, warning] if notice]
        parts += map(_render_table, build_pivot_tables(rows))
        parts.append(_render_table(build_table([row.get_summary() for row in rows])))
        for row in model_rows:
            parts += self._render_section(inputs[row.dataset], row)
        template = Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
        page = template.substitute(body="\n".join(parts), urls=json.dumps(urls))
        with atomic_write(self._path, overwrite=self._overwrite) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8")
        return warning

    def _get_files(self, row: ScoreRow, index: int) -> list[Path]:
        return [self._files[row.dataset, index, method] for method in (INPUT, row.model, None)]

    def _publish_images(self, rows: list[ScoreRow]) -> tuple[dict[str, str], str | None]:
        """Give each file a URL. The examples are embedded first, then the others from the worst upward."""
        queue = []
        for row in rows:
            ranking = _rank_images(row)
            examples = _select_examples(ranking).values()
            for rank, index in enumerate(ranking):
                queue.append((index not in examples, rank, self._get_files(row, index)))
        urls, byte_count, warning = {}, 0, None
        for file in dict.fromkeys(file for *_, files in sorted(queue) for file in files):
            byte_count += len(url := _to_data_url(file)) if byte_count <= MAX_EMBEDDED_BYTES else 0
            if byte_count > MAX_EMBEDDED_BYTES:
                directory = self._overflow_directory
                with atomic_write(directory / file.name, overwrite=self._overwrite) as temporary_path:
                    shutil.copyfile(file, temporary_path)
                url = f"{quote(os.fsencode(directory.name))}/{file.name}"
                limit = f"{MAX_EMBEDDED_BYTES / 1e6:g} MB of images"
                warning = f"the report embeds {limit}; keep {directory.name}/ beside it for the rest"
            urls[file.stem] = url
        return urls, warning

    def _render_section(self, input_row: ScoreRow, row: ScoreRow) -> Iterator[str]:
        ranking, model = _rank_images(row), _escape(row.model)
        # Reports are shared, so they omit the directories above the data set.
        root = os.path.commonpath([Path(score.image).parent for score in row.per_image])
        buttons, cells, captions = {}, {}, {}
        for index, (before, after) in enumerate(zip(input_row.per_image, row.per_image, strict=True)):
            name = _escape(str(Path(after.image).relative_to(root)))
            cells[index] = f"{after.psnr:.2f}", f"{before.psnr:.2f}", f"{after.psnr - before.psnr:+.2f}"
            captions[index] = "{} dB (input {}, gain {})".format(*cells[index])
            ids = " ".join(file.stem for file in self._get_files(row, index))
            title = f"{name}, {model}: {captions[index]}"
            buttons[index] = f'<button data-images="{ids}" title="{title}">{name}</button>'

        yield f'<h2>{model} on {_escape(row.dataset)}</h2><div class="examples">'
        for title, index in _select_examples(ranking).items():
            input_url, output_url = map(_to_data_url, self._get_files(row, index)[:2])
            yield (
                f'<figure><div class="slider"><img src="{output_url}" alt="Output">'
                f'<img src="{input_url}" alt="Input" class="before">'
                '<input type="range" aria-label="Divider between input and output"></div>'
                f"<figcaption><b>{title}</b>: {captions[index]}, {buttons[index]}</figcaption></figure>"
            )
        yield f"</div><details><summary>All images, worst first (protocol {row.protocol})</summary>"
        body = [[buttons[index], *cells[index]] for index in ranking]
        yield _render_table([["image", "PSNR", "input PSNR", "gain"], *body], is_html=True) + "</details>"


def _rank_images(row: ScoreRow) -> list[int]:
    """Order by the output's PSNR, so that the first image's score is the summary's `psnr_worst`."""
    return sorted(range(len(row.per_image)), key=lambda index: row.per_image[index].psnr)


def _select_examples(ranking: list[int]) -> dict[str, int]:
    return {"Best": ranking[-1], "Middle": ranking[len(ranking) // 2], "Worst": ranking[0]}


def _escape(text: str) -> str:
    return html.escape(escape_control_characters(text))


def _render_table(table: Table, is_html: bool = False) -> str:
    rows = ""
    for index, row in enumerate(table):
        tag = "td" if index else "th"
        rows += f"<tr>{''.join(f'<{tag}>{cell if is_html else _escape(cell)}</{tag}>' for cell in row)}</tr>"
    return f'<div class="scrollable"><table>{rows}</table></div>'


def _to_data_url(file: Path) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(file.read_bytes()).decode()}"
