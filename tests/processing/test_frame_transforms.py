from contextlib import closing

import av
import numpy as np
import pytest
from rainy_clips import add_rain, compute_luma_psnr, create_pan
from samples import compute_distance, load_derainer

from derain import Steadier
from derain.media.video.frame import FrameFormat
from derain.processing.frame_transforms import MAX_DELAY, MAX_LIVE_DELAY, create_transform


def convert_frames(images, pixel_format="yuv420p"):
    decoded = [av.VideoFrame.from_ndarray(image).reformat(format=pixel_format) for image in images]
    return list(map(FrameFormat(decoded[0], pixel_format).convert_frame, decoded))


def run_transform(frames, live=False, state=None, **options):
    results = []
    transform = create_transform(
        load_derainer("fast", **options), steady=None, live=live, with_rain=False, state=state
    )
    with closing(transform):
        for count, frame in enumerate(frames, 1):
            results += transform.push(frame)
            assert count - len(results) <= (MAX_LIVE_DELAY if live else MAX_DELAY)
        return results + transform.flush()


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj420p", "yuv420p10le", "yuv422p", "gbrp", "gray"])
@pytest.mark.parametrize("strength", [1, 0.5])
def test_stored_planes_give_the_result_of_rgb_frames(pixel_format, strength):
    frames = convert_frames([image[1:, 1:].copy() for image in add_rain(create_pan(count=3))], pixel_format)
    expected = list(
        Steadier(load_derainer("fast", strength=strength)).map(frame.to_rgb() for frame in frames)
    )
    planes = frames[1].add_rgb_difference(frames[1].to_rgb(), expected[1])
    result = run_transform(frames, strength=strength)[1].planes
    assert [(plane.shape, plane.dtype) for plane in result] == [
        (plane.shape, plane.dtype) for plane in planes
    ]
    level = 2 ** (frames[1].format.bit_depth - 8)
    assert (
        compute_distance(result[0], planes[0]).mean()
        < 0.6 * level
        < compute_distance(result[0], frames[1].planes[0]).mean()
    )
    assert compute_distance(result[-1], planes[-1]).mean() < 0.6 * level


@pytest.mark.parametrize("stop", [1, 3, 5])
def test_live_and_resumed_transforms_give_identical_planes(stop):
    frames = convert_frames(add_rain(create_pan(count=6)))
    expected = run_transform(frames)
    resumed = run_transform(frames[stop:], live=True, state=expected[stop - 1].state)
    for result, reference in zip(resumed, expected[stop:], strict=True):
        assert all(map(np.array_equal, result.planes, reference.planes))


@pytest.mark.parametrize(
    ("model", "options", "is_temporal"),
    [
        ("best", [], True),
        ("fast", [], True),
        ("fast", ["--no-steady"], False),
        ("damnet", [], False),
        ("damnet", ["--steady"], True),
    ],
)
def test_run_keeps_separate_state_for_each_stream_of_each_file(derain, model, options, is_temporal):
    clips = [add_rain(create_pan(count=3), kind) for kind in ("light", "heavy")]
    for name in ("a.mkv", "b.mkv"):
        with av.open(name, "w") as file:
            streams = [file.add_stream("ffv1", 25, width=200, height=160, pix_fmt="bgr0") for _ in clips]
            for images in zip(*clips, strict=True):
                for stream, image in zip(streams, images, strict=True):
                    file.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
            for stream in streams:
                file.mux(stream.encode(None))
    derain("run", "a.mkv", "b.mkv", "--codec", "ffv1", "--device", "cpu", "--model", model, *options)
    for index, images in enumerate(clips):
        with av.open("b.derained.mkv") as file:
            decoded = list(file.decode(video=index))
        frames = list(map(FrameFormat(decoded[0], decoded[0].format.name).convert_frame, decoded))
        # The model sees frames that were rounded to the output's pixel format.
        inputs = [
            frames[0].format.convert_frame(av.VideoFrame.from_ndarray(image)).to_rgb() for image in images
        ]
        results = [frame.to_rgb() for frame in frames]
        for mode, expected in enumerate(
            [map(load_derainer(model), inputs), Steadier(load_derainer(model)).map(inputs)]
        ):
            assert (min(map(compute_luma_psnr, results, expected)) > 49) == (mode == is_temporal)
