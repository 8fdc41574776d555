import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inference_support import (
    create_torch_derainer,
)
from samples import compute_distance, load_derainer, make_noise, make_rainy_image


@given(
    st.lists(st.sampled_from([(20, 30, 3), (20, 30, 3), (9, 9, 3), (20, 30), (9, 9, 4)]), max_size=9),
    st.booleans(),
)
def test_map_matches_single_calls(shapes, batched):
    model_runner = create_torch_derainer("fast") if batched else load_derainer("fast")
    images = [make_noise(shape, seed=seed) for seed, shape in enumerate(shapes)]
    for result, image in zip(model_runner.map(iter(images)), images, strict=True):
        assert compute_distance(result, load_derainer("fast", int8=model_runner.int8)(image)).max() <= 1


def test_map_accepts_infinite_stream_with_reused_buffer():
    def generate_frames():
        buffer = make_rainy_image()
        for level in range(10**9):
            buffer[...] = level
            yield buffer

    stream = load_derainer("fast").at_strength(0).map(generate_frames())
    assert [next(stream).max() for _ in range(8)] == list(range(8))


@pytest.mark.parametrize("shape", [(3, 20, 30, 3), (2, 9, 9, 1), (2, 9, 9, 4), (0, 9, 9, 3)])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_batch_matches_single_calls(shape, dtype):
    fast, batch, masks = load_derainer("fast"), make_noise(shape, dtype), make_noise(shape[:3], "f4", seed=1)
    plain, masked, rain = fast(batch), batch.copy(), np.empty_like(batch)
    fast.in_place(masked, rain, masks)
    assert plain.shape == shape and np.allclose(
        create_torch_derainer("fast")(batch),
        load_derainer("fast", int8=False)(batch),
        atol=1e-4 + (dtype == "u1"),
    )
    for index, image in enumerate(batch):
        assert np.array_equal(plain[index], fast(image))
        assert np.array_equal(fast(batch, masks[0])[index], fast(image, masks[0]))
        layer = np.empty_like(image)
        fast.in_place(image, layer, masks[index])
        assert np.array_equal(masked[index], image) and np.array_equal(rain[index], layer)
        batch[index] = make_noise(shape, dtype)[index]
