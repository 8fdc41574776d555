import shutil
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rainy_clips import create_pan
from samples import compute_distance, load_derainer, save_image, write_clip, write_pairs
from training_support import make_short_options

from derain import DerainError, Steadier
from derain.media.video.reader import read_upright_frames
from derain.training.data.clip_streams import ClipStream
from derain.training.data.clips import Clip
from derain.training.weights import load_network


@pytest.mark.parametrize("setting", ["source=pairs", "validation=set", "sheltered=0.1", "copied=0.1"])
def test_unsupported_data_key_is_rejected(derain, setting):
    error = derain("train", "steadier", f"--set=data.{setting}", status=2).err
    assert f"data.{setting.split('=')[0]} must be" in error


def test_temporal_model_cannot_be_scored_on_images(derain):
    write_pairs("set")
    derain("train", "steadier", "--data", "set/target", *make_short_options(2, batch=1))
    assert "--score" in derain("export", "runs/steadier", "-o", "a.onnx", "--score", "set", status=2).err
    assert not Path("a.onnx").exists()
    assert "by itself" in derain("run", "--sample", "--model", "steadier", status=2).err


def test_trained_model_runs_on_video(derain):
    write_pairs("set")
    for index, frame in enumerate(create_pan(count=10)):
        save_image(f"clips/pan/{index}.png", frame)
    options = ["--set=network.widths=[8]", "--set=network.blocks=[1]", *make_short_options(3)]
    derain("train", "steadier", "--data", "set/target", "--set=data.clips=clips", *options)
    derain("export", "runs/steadier", "-o", "mine.onnx")
    write_clip("clip.mkv")
    for name, option in (("shipped", []), ("mine", ["--steady-model", "mine.onnx"])):
        derain("run", "clip.mkv", "-o", f"{name}.mkv", "--codec", "ffv1", *option)
    shipped, mine = (np.array(list(read_upright_frames(Path(f"{name}.mkv")))) for name in ("shipped", "mine"))
    assert 0 < compute_distance(shipped, mine).mean() < 8


def test_clip_with_too_few_frames_is_rejected(derain):
    write_pairs("set")
    options = ["--data", "set/target", "--set=data.clips=set", *make_short_options(1)]
    assert "has 3 frames" in derain("train", "steadier", *options, status=1).err


@given(st.integers(0, 999))
def test_stream_aligns_neighbors_under_any_flip_and_crop(seed):
    frames = torch.tensor(np.array(create_pan(4, 10)))[:, :80, :80, 1].half() / 255
    flows = torch.tensor([[4, 0], [-4, 0]]).expand(10, 40, 40, 2, 2).permute(0, 3, 1, 2, 4).half()
    chromas = frames[:, None, None, ::2, ::2].expand(-1, 3, 2, -1, -1)
    stream = ClipStream(Clip(frames[:, None].expand(-1, 3, -1, -1), chromas, flows), 48, Random(seed))
    while not stream.is_finished:
        lumas, chromas, _, clean_luma, clean_chroma = stream.create_sample()
        assert np.abs(lumas - clean_luma)[:, :, 8:-8].max() < 1e-3
        assert np.abs(chromas - clean_chroma[0])[:, :, 4:-4].max() < 1e-3
        stream.advance(torch.tensor(clean_luma.copy()), torch.tensor(clean_chroma.copy()))


def test_stored_previous_frame_network_opens_trains_and_runs(derain):
    shutil.copytree(Path(__file__).parents[2] / "stored_temporal", "run")
    lumas = torch.arange(3 * 32 * 32).view(1, 3, 32, 32).mul(0.37).sin() / 2 + 0.5
    inputs = lumas[:, [0, 1, 2, 2]], torch.zeros(1, 8, 16, 16), torch.ones(1, 1)
    for source in ("run", "run/model.onnx"):
        output = load_network(source)(*inputs).luma.detach()
        assert float(output.square().mean()) == pytest.approx(0.3365288, abs=1e-5)  # as when it was stored
    derain("train", "run/recipe.toml", "-o", "run", "--resume")
    derain("train", "run/recipe.toml", "-o", "next", "--from", "run/model.onnx", "--set=training.steps=1")
    with pytest.raises(DerainError, match="derain export"):
        Steadier(load_derainer("fast"), "run/model.onnx")
    derain("export", "run/model.onnx", "-o", "converted.onnx")
    frames = create_pan(count=2)
    assert (
        compute_distance(
            list(Steadier(load_derainer("fast"), "converted.onnx").map(frames))[1], frames[1]
        ).mean()
        < 5
    )
