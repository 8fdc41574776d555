import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import compute_distance, make_noise

from derain.backends.onnx_session import OnnxSession
from derain.export import temporal_int8
from derain.export.temporal_graph import build_temporal_graph
from derain.networks.temporal import RecurrentFusionNet, TemporalSettings


def create_inputs(height, width, has_next, seed):
    return {
        "lumas": 0.4 + make_noise((1, 4, height, width), np.float32, seed) / 4,
        "chromas": make_noise((1, 8, height // 2, width // 2), np.float32, seed + 1) / 16,
        "has_next": np.full((1, 1), has_next, np.float32),
    }


def create_network(level_count, width=8):
    torch.manual_seed(0)
    network = RecurrentFusionNet(TemporalSettings((width,) * level_count, (1,) * level_count))
    torch.nn.init.normal_(network.head.weight)
    return network.requires_grad_(False)


@pytest.fixture(scope="module", params=[2, 3])
def network_and_session(request):
    network, samples = create_network(request.param), [create_inputs(64, 64, flag, flag) for flag in (0, 1)]
    inputs = (torch.from_numpy(np.concatenate([sample[name] for sample in samples])) for name in samples[0])
    return network, OnnxSession(build_temporal_graph(network, *inputs).SerializeToString(), 1)


@settings(max_examples=10)
@given(st.integers(4, 7), st.integers(4, 7), st.booleans(), st.integers(0, 99))
def test_graph_approximates_network_at_any_size(network_and_session, rows, columns, has_next, seed):
    (network, session), inputs = network_and_session, create_inputs(16 * rows, 16 * columns, has_next, seed)
    estimate = network(*map(torch.from_numpy, inputs.values()))
    derained = inputs["lumas"][:, 1:2], inputs["chromas"][:, 2:4]
    for actual, expected, before in zip(session.run(inputs), vars(estimate).values(), derained, strict=True):
        error, correction = (compute_distance(expected.numpy(), planes).mean() for planes in (actual, before))
        assert actual.shape == before.shape and error < 0.03 * correction


def test_accuracy_bound_decides_failure(monkeypatch):
    monkeypatch.setattr(temporal_int8, "_CALIBRATION_CLIPS", [0])
    monkeypatch.setattr(temporal_int8, "_VALIDATION_CLIPS", [1])
    monkeypatch.setattr(temporal_int8, "MAX_PSNR_LOSS", -3)
    _, summary, failure = temporal_int8.quantize_temporal_network(create_network(2))
    assert summary["int8"]["psnr"] == pytest.approx(summary["float32"]["psnr"], abs=0.5)
    assert "PSNR on rendered clips falls" in failure


def test_widths_that_are_slow_in_int8_are_not_quantized():
    assert temporal_int8.quantize_temporal_network(create_network(2, width=6)) is None
