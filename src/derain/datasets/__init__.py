"""Find rainy and clean pairs on disk, and read them as 8-bit RGB."""

from derain.datasets.images import Pair, list_images, read_rgb
from derain.datasets.layouts import find_pairs, get_dataset_names, split_source

__all__ = ["Pair", "find_pairs", "get_dataset_names", "list_images", "read_rgb", "split_source"]
