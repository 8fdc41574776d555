from pathlib import Path

import numpy as np
from PIL import Image
from training_support import create_task


def test_paired_batches_are_downsampled_and_include_rain_free_inputs():
    ramp = np.broadcast_to(np.arange(200, dtype=np.uint8)[:, None, None], (200, 200, 3))
    for directory, image in (("input", ramp + 50), ("target", ramp)):
        Path("pairs", directory).mkdir(parents=True)
        Image.fromarray(image).save(f"pairs/{directory}/a.png")
    data = {"source": "pairs", "folders": ["pairs"]}
    task = create_task({"name": "wiper"}, data=data, training={"steps": 1, "batch": 40})
    task.open_data()
    rainy, clean = next(task.load_batches(iter([(0, 32)])))
    offsets = ((rainy - clean).mean((1, 2, 3)) * 255).round().tolist()
    assert 5 <= offsets.count(0) <= 15 and all(25 < offset < 70 for offset in offsets if offset)
    assert len(set(offsets)) > 5  # color jitter
    assert (clean.amax((1, 2, 3)) - clean.amin((1, 2, 3))).min() > 45 / 255  # a plain crop spans 32 levels


def test_rendered_targets_keep_their_streaks():
    def load_batch(kind):
        task = create_task({"name": "wiper"}, data={"source": "drawn", "rain": {kind: 1}})
        task.open_data()
        return next(task.load_batches(iter([(0, 64)])))

    (streaks, streak_targets), (drops, drop_targets) = load_batch("light"), load_batch("drops")
    assert (streaks == streak_targets).flatten(1).all(1).any()
    assert (drops != drop_targets).flatten(1).any(1).all()
