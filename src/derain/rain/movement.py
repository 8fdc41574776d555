"""Rain parameters for another frame of the same video."""

from dataclasses import replace
from random import Random

from derain.rain.parameters import Storm
from derain.rain.sampling import sample_offset


def resample_storm(storm: Storm, rng: Random) -> Storm:
    """Return `storm` with new texture offsets and new seeds, and every other parameter unchanged."""
    layers = tuple(replace(layer, offset=sample_offset(rng)) for layer in storm.layers)
    camera = storm.camera and replace(storm.camera, seed=rng.getrandbits(32))
    ground = storm.ground and replace(storm.ground, offset=sample_offset(rng))
    near_streaks = storm.near_streaks and replace(storm.near_streaks, seed=rng.getrandbits(32))
    return replace(storm, layers=layers, camera=camera, ground=ground, near_streaks=near_streaks)
