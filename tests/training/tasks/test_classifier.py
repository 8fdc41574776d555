import numpy as np
import pytest
import torch
from samples import make_noise, save_image
from training_support import CPU

from derain.errors import UsageError
from derain.training.recipe_files import load_recipe
from derain.training.tasks.image import ImageBatch


def open_task(*sources):
    changes = [("data.folders", sources), ("training.crops", 16), ("training.batch", 8)]
    recipe = load_recipe("rain-classifier-paper", changes)
    task = recipe.get_task_class()(recipe, CPU)
    task.open_data()
    return task


def test_unpaired_source_labels_images_by_directory():
    for path, value in {"rainy/a": 200, "set/input/b": 210, "clear/c": 10, "set/target/b": 20}.items():
        save_image(f"{path}.png", np.full((16 + 4 * ("/b" in path), 16, 3), value, np.uint8))
    task = open_task("rainy:rainy", "dry:clear", "set")
    batch = ImageBatch(*next(task.load_batches(iter([(0, 16)]))))
    assert [(images * 255).round().unique().tolist() for images in batch] == [[200, 210], [10, 20]]
    for step in (0, 1):
        losses = task.compute_losses(lambda images: 100 * (images.mean((1, 2, 3)) - 0.5), batch, step)
        assert losses["cross_entropy"] < 1e-6


def test_halves_of_pairs_are_sampled_independently():
    for directory in ("input", "target"):
        save_image(f"set/{directory}/a.png", make_noise((64, 64, 3)))
    task = open_task("set")
    assert not any(map(torch.equal, *task.batches.get_batch(0, 16)))


@pytest.mark.parametrize(("prefix", "counts"), [("rainy", "1 rainy and 0"), ("dry", "0 rainy and 1")])
def test_missing_class_is_rejected(prefix, counts):
    save_image("images/a.png", make_noise((16, 16, 3)))
    with pytest.raises(UsageError, match=f"{counts} clear images"):
        open_task(f"{prefix}:images")
