"""Scene and camera transforms for training, as one ordered table from recipe key to function.

A transform takes a square float image in [0, 1] and a `Random`, and returns the same shape and range.
"""

from collections.abc import Callable
from random import Random
from typing import Literal, NamedTuple

from torch import Tensor

from derain.augmentations import markings, occluders, paving, pedestrians
from derain.augmentations.degradations import apply_random_degradation
from derain.augmentations.geometry import apply_random_rotation
from derain.augmentations.scenes import apply_low_light
from derain.augmentations.second_order import apply_second_order_degradation


class Augmentation(NamedTuple):
    """A transform and the conditions under which it is applied.

    Attributes:
        transform: Called with the image and a `Random`.
        stage: "scene" gets a 3 x S x S crop before color jitter, and "lens" gets it just before the rain.
            "pair" gets the rendered rainy image and target, 2 x 3 x S x S, and returns multiples of 1/255.
        rain_free_factor: Multiplies the probability for samples with no rain.
        skips_uniform: Whether scenes of one uniform color are left unchanged.
        always_draws: Whether a random number is consumed even at probability 0. Existing seeds depend on it.
        needs_scene: Whether `transform` takes a second 3 x S x S scene as its third argument.
    """

    transform: Callable[..., Tensor]
    stage: Literal["scene", "lens", "pair"] = "scene"
    rain_free_factor: int = 3
    skips_uniform: bool = False
    always_draws: bool = False
    needs_scene: bool = False

    def should_apply(self, probability: float, rng: Random, is_rain_free: bool, is_uniform: bool) -> bool:
        """Decide at random whether to transform one sample, given the recipe's `probability`."""
        probability *= self.rain_free_factor if is_rain_free else 1
        probability *= not (is_uniform and self.skips_uniform)
        return (probability > 0 or self.always_draws) and rng.random() < probability


# Each key is also a probability in a recipe's [data] table, 0 by default. A stage runs in this order.
AUGMENTATIONS = {
    "sideways": Augmentation(lambda scene, _: scene.transpose(1, 2), rain_free_factor=1, always_draws=True),
    "tilted": Augmentation(apply_random_rotation),
    "paving": Augmentation(paving.add_paving),
    "markings": Augmentation(markings.add_markings),
    "people": Augmentation(pedestrians.add_pedestrians),
    "low_light": Augmentation(apply_low_light, "lens"),
    "flawed": Augmentation(apply_random_degradation, "lens", skips_uniform=True),
    "sheltered": Augmentation(
        occluders.add_occluder, "pair", 1, skips_uniform=True, always_draws=True, needs_scene=True
    ),
    "copied": Augmentation(apply_second_order_degradation, "pair", rain_free_factor=1, always_draws=True),
}
