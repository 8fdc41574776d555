import json
import math
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from samples import load_derainer

from derain.catalog import CARD_FORMAT, Capabilities, parse_card


@pytest.mark.parametrize(
    ("model", "min_size", "multiscale_min_size", "is_real_time"),
    [("best", 89, 600, False), ("fast", 81, 750, True), ("phmnet", 1, math.inf, False)],
)
def test_registry_supplies_capabilities_of_old_cards(model, min_size, multiscale_min_size, is_real_time):
    card = load_derainer(model).card
    assert (card.capabilities.purpose, card.capabilities.min_size) == ("derain", min_size)
    assert card.multiscale_min_size == multiscale_min_size
    assert card.is_real_time == card.runs_tiles_in_parallel == card.exports_uint8_graph == is_real_time


def test_external_network_declares_capabilities_in_its_card():
    capabilities = Capabilities(min_size=40, multiscale=True)
    card = replace(
        load_derainer("fast").card, format=CARD_FORMAT, network={"name": "x"}, capabilities=capabilities
    )
    parsed = parse_card(json.dumps(asdict(card)), Path("x.onnx"))
    assert parsed.capabilities == capabilities and not parsed.exports_uint8_graph
