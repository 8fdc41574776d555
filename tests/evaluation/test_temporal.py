import json
from statistics import fmean

import pytest
from rainy_clips import add_rain, compute_luma_psnr, create_pan
from samples import load_derainer, save_image

from derain import Steadier


def get_psnr(derain, *arguments):
    return json.loads(derain("eval", *arguments, "-m", "fast", "--json").out)[1]["psnr"]


@pytest.mark.parametrize(
    ("rainy_name", "clean_name", "default_is_temporal"),
    [
        ("set/{}_Rain/{}.png", "set/{}_GT/{}.png", True),
        ("set/input/{}/f{}.png", "set/target/{}/f{}.png", False),
    ],
)
def test_each_frame_directory_is_a_clip_in_numeric_order(derain, rainy_name, clean_name, default_is_temporal):
    scenes, temporal, single = create_pan(count=4), [], []
    for kind in ("light", "drips"):
        frames = add_rain(scenes, kind)
        for number, (frame, scene) in enumerate(zip(frames, scenes, strict=True), 8):
            save_image(rainy_name.format(kind, number), frame)
            save_image(clean_name.format(kind, number), scene)
        temporal += map(compute_luma_psnr, Steadier(load_derainer("fast")).map(frames), scenes)
        single += map(compute_luma_psnr, map(load_derainer("fast"), frames), scenes)
    assert get_psnr(derain, "set", "--steady") == pytest.approx(fmean(temporal))
    assert get_psnr(derain, "set", "--no-steady") == pytest.approx(fmean(single))
    assert get_psnr(derain, "set") == pytest.approx(fmean(temporal if default_is_temporal else single))


def test_steady_rejects_images_without_frame_numbers(derain):
    save_image("set/street.png")
    assert "street.png: is not one of a clip's" in derain("eval", "dry:set", "--steady", status=1).err
