"""The rain preset for raindrops on glass."""

import math
from random import Random

from derain.rain.parameters import Drops, Storm
from derain.rain.sampling import log_uniform


def sample_drops(rng: Random) -> Storm:
    """Defocused drops on a window or lens cover, with no streaks."""
    radius, glare, warmth = log_uniform(rng, 0.016, 0.075), log_uniform(rng, 0.05, 0.8), rng.gauss(0.05, 0.12)
    drops = Drops(
        radius=radius,
        coverage=log_uniform(rng, 0.04, 0.4),
        defocus=min(rng.uniform(0.06, 0.09), radius * rng.uniform(0.15, 2)),
        view=log_uniform(rng, 0.4, 2),
        sky=rng.uniform(0.2, 1.1),
        glints=rng.choice([0, log_uniform(rng, 0.03, 0.5)]),
        seed=rng.getrandbits(32),
        glare=(glare * math.exp(warmth), glare, glare * math.exp(-warmth)),
        blades=rng.choice([0, 0, 5, 6, 7, 8]),
        mist=rng.choice([0, log_uniform(rng, 0.01, 0.12)]),
        trickles=rng.uniform(0.01, 0.06) if rng.random() < 0.15 else 0,
        toe=rng.uniform(0, 0.25),
    )
    return Storm(drops=drops)
