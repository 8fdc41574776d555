from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from inference_support import render_raindrops
from training_support import make_short_options

from derain import Derainer
from derain.catalog import WIPER_KEY, locate_model
from derain.export.graph import AnySize, to_onnx
from derain.networks import restore_network
from derain.networks.exported import read_exported

BEST = locate_model("best")


def test_export_embeds_trained_raindrop_model(derain):
    for recipe in ("wiper", "demo"):
        derain("train", recipe, *make_short_options(1), "--set=data.source=drawn")
    derain("export", "runs/wiper", "-o", "wiper.onnx")
    assert "by itself" in derain("run", "--sample", "-m", "wiper.onnx", status=2).err
    assert "embeds none" in derain("export", "runs/demo", "-o", "a.onnx", "--wiper", "fast", status=2).err
    assert "can't embed" in derain("export", "runs/wiper", "-o", "a.onnx", "--wiper", "best", status=2).err
    derain("export", "runs/demo", "-o", "a.onnx", "--wiper", "wiper.onnx", "--limit", "hail", "--no-int8")
    card = Derainer("a.onnx").card
    assert (card.wiper["training"]["steps"], card.limits) == (1, ("hail",))


@torch.no_grad()
def test_exported_raindrop_model_exits_early_without_drops():
    card, weights, _ = read_exported(BEST, read_exported(BEST).raindrop_stage)
    network = restore_network(card.network, weights, BEST)
    exported = to_onnx(network)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    drops, clean = (torch.tensor(image).permute(2, 0, 1)[None] / 255 for image in render_raindrops())
    for images, expected in ((drops, [True]), (clean, [False]), (torch.cat([clean, drops]), [False, True])):
        (maps,) = session.run(None, {"rainy": images.numpy()})
        assert np.allclose(maps, AnySize(network)(images)["correction"], atol=2e-4)
        assert maps.shape[1:] == (4, 180, 270) and maps.any((1, 2, 3)).tolist() == expected
    unconditional = [name for node in exported.graph.node for name in node.input]
    assert "network.verdict.0.weight" in unconditional
    assert not any(name.startswith(("network.head", "network.mender")) for name in unconditional)


def test_damaged_raindrop_stage_is_reported(derain):
    exported = onnx.load(BEST)
    (entry,) = (entry for entry in exported.metadata_props if entry.key == WIPER_KEY)
    entry.value = entry.value[:1000]
    Path("bad.onnx").write_bytes(exported.SerializeToString())
    stored = Path(__file__).parents[1] / "stored" / "2"
    error = derain("export", stored, "-o", "a.onnx", "--wiper", "bad.onnx", status=1).err
    assert "bad.onnx: damaged" in error
