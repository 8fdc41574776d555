import threading

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import compute_distance, load_derainer, make_rainy_image

from derain import Derainer
from derain.catalog import DERAINERS
from derain.inference.tiling import compute_spans, compute_tile_grid

every_model = pytest.mark.parametrize("model", DERAINERS)


@given(st.integers(1, 5000), st.integers(64, 900), st.integers(0, 120), st.sampled_from([8, 16]))
def test_spans_are_aligned_and_cover_each_pixel_once(length, tile, halo, multiple):
    spans = compute_spans(length, tile, halo, multiple)
    assert [index for span in spans for index in range(length)[span.output_slice]] == list(range(length))
    for output_slice, input_slice in spans:
        assert output_slice.stop - output_slice.start <= tile and input_slice.start % multiple == 0
        assert input_slice.start <= max(0, output_slice.start - halo) and input_slice.stop >= min(
            length, output_slice.stop + halo
        )


@given(st.integers(1, 9000), st.integers(1000, 9000), st.integers(700, 2400), st.booleans())
def test_tile_count_is_multiple_of_concurrency(short, long, tile, is_upright):
    shape = (long, short) if is_upright else (short, long)
    rows, columns = compute_tile_grid(shape, tile, load_derainer("fast").card, concurrency=2)
    assert len(rows) * len(columns) % 2 == 0
    assert (rows[-1].output_slice.stop, columns[-1].output_slice.stop) == shape
    assert all(output_slice.stop - output_slice.start <= tile for output_slice, _ in rows + columns)


@pytest.mark.parametrize(
    ("shape", "tile"), [((90, 1001), None), ((1001, 90), None), ((1000, 200), 64), ((1203, 1210), 500)]
)
def test_concurrent_tiles_match_untiled(shape, tile):
    results = []
    for model_runner in (Derainer("fast", tile=tile, threads=2), Derainer("fast", tile=2000, threads=1)):
        clean, rain = make_rainy_image(*shape), np.empty((*shape, 3), np.uint8)
        model_runner.in_place(clean, rain)
        results.append(np.stack([clean, rain]))
    assert compute_distance(*results).max() <= 1


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
@pytest.mark.parametrize("method", ["call", "map"])
def test_callers_and_workers_sum_to_thread_count(monkeypatch, threads, method):
    callers, worker_counts, run_session = set(), set(), onnxruntime.InferenceSession.run

    def record_threads(session, *arguments, **options):
        callers.add(threading.get_ident())
        worker_counts.add(session.get_session_options().intra_op_num_threads - 1)
        barrier.wait()
        return run_session(session, *arguments, **options)

    barrier = threading.Barrier(min(2, threads), timeout=30)
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", record_threads)
    model_runner, image = Derainer("fast", device="cpu", threads=threads), make_rainy_image(20, 1100)
    model_runner(image) if method == "call" else list(model_runner.map([image] * 4))
    assert len(worker_counts) == 1 and len(callers) + worker_counts.pop() == threads


@every_model
@pytest.mark.parametrize("shape", [(333, 41), (41, 333)])
def test_tiled_matches_untiled(model, shape):
    assert (
        compute_distance(
            load_derainer(model, tile=64)(make_rainy_image(*shape)),
            load_derainer(model)(make_rainy_image(*shape)),
        ).max()
        <= 1
    )


@given(st.integers(65, 400), st.integers(65, 400), st.integers(64, 200))
def test_any_tile_size_matches_untiled(height, width, tile):
    image = make_rainy_image(height, width)
    assert compute_distance(Derainer("fast", tile=tile)(image), load_derainer("fast")(image)).max() <= 1
