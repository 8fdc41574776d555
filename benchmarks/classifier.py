"""The accuracy of the shipped rain classifier.

python benchmarks/classifier.py RAINY_IMAGES DATASET...
"""

import sys
from pathlib import Path

from derain.datasets import find_pairs, get_dataset_names, list_images, read_rgb
from derain.training.tasks.classifier import predict_rain
from derain.training.weights import load_network


def main(rainy_images: str, *datasets: str) -> None:
    classifier = load_network("rain-classifier")
    predictions = [predict_rain(classifier, read_rgb(path)) for path in list_images(Path(rainy_images))]
    print(f"{rainy_images}: rainy {sum(predictions)} of {len(predictions)}")
    for source, name in get_dataset_names(datasets).items():
        pairs = [pair.read() for pair in find_pairs(source)]
        rainy = [predict_rain(classifier, image) for image, target in pairs if image is not target]
        clear = [not predict_rain(classifier, target) for _, target in pairs]
        print(f"{name}: rainy {sum(rainy)} of {len(rainy)}, clear {sum(clear)} of {len(clear)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
