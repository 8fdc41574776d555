import pytest
import torch
from inference_support import (
    create_torch_derainer,
    render_raindrops,
    write_carded_model,
)
from samples import compute_distance, load_derainer, make_rainy_image

from derain import Derainer, DerainError
from derain.backends.onnx import OnnxBackend


def test_out_of_memory_halves_tile_size(monkeypatch):
    model_runner, image, failed_widths = create_torch_derainer("fast"), make_rainy_image(20, 1500), []
    run = model_runner._backend._network.forward

    def run_with_memory_limit(images):
        if images.shape[3] > max_width:
            failed_widths.append(images.shape[3])
            raise torch.OutOfMemoryError
        return run(images)

    monkeypatch.setattr(model_runner._backend._network, "forward", run_with_memory_limit)
    max_width = 600
    assert (
        compute_distance(next(model_runner.map([image])), load_derainer("fast", int8=False)(image)).max() <= 1
    )
    assert failed_widths[0] == 1504
    failed_widths.clear()
    for result in (model_runner(image), next(model_runner.map([image]))):
        assert (
            compute_distance(result, load_derainer("fast", int8=False)(image)).max() <= 1
            and not failed_widths
        )
    max_width = 10
    with pytest.raises(DerainError, match="out of memory"):
        model_runner(image)


def test_retry_keeps_raindrop_correction(monkeypatch):
    image, derain_tile = render_raindrops(420, 140)[0], OnnxBackend.derain
    expected = load_derainer("best")(image)

    def run_with_memory_limit(self, tile, *arguments):
        if tile.shape[1] > 400:
            raise MemoryError
        return derain_tile(self, tile, *arguments)

    monkeypatch.setattr(OnnxBackend, "derain", run_with_memory_limit)
    assert compute_distance(Derainer("best")(image), expected).max() <= 1


def test_queued_tiles_reuse_reduced_size(monkeypatch):
    image, derain_tile = make_rainy_image(20, 4096), OnnxBackend.derain

    def run_with_memory_limit(self, tile, *arguments):
        if tile.shape[1] > 450:
            raise MemoryError
        return derain_tile(self, tile, *arguments)

    expected = load_derainer("fast")(image)
    monkeypatch.setattr(OnnxBackend, "derain", run_with_memory_limit)
    assert compute_distance(Derainer("fast", tile=512, threads=1)(image), expected).max() <= 1


def test_onnx_runtime_allocation_failure_is_reported():
    nodes = [
        ("Shape", ["rainy"], "shape"),
        ("Mul", ["shape", "scale"], "large_shape"),
        ("ConstantOfShape", ["large_shape"], "large"),
        ("ReduceSum", ["large"], "sum"),
        ("Add", ["rainy", "sum"], "clean"),
    ]
    model_runner = Derainer(write_carded_model("a.onnx", nodes, {"scale": [2**42, 1, 1, 1]}))
    with pytest.raises(DerainError, match=r"^the machine is out of memory$"):
        model_runner(make_rainy_image(20, 300))
    assert model_runner._tile_policy.max_size == 75
