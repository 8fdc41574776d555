"""The model card: JSON in an exported file's metadata."""

import base64
import json
import textwrap
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from derain.catalog.capabilities import ModelSpec, get_builtin_capabilities
from derain.errors import DerainError
from derain.utils.config import NonNegativeInt, parse_config

CARD_FORMAT = 4

_HASH_BYTES = 64


@dataclass(frozen=True, kw_only=True)
class Card(ModelSpec):
    """A model's specification, provenance and scores.

    Attributes:
        backgrounds: Perceptual hashes of the training images, in Base64.
        limits: The kinds of rain that the model does not remove. Since format 2.
        wiper: The card of the embedded raindrop model. Since format 2.
        capabilities: Stored since format 3; before that, derived from `network["name"]`.
        int8: If the file has an int8 graph, the PSNR of both precisions on each data set. Since format 4.
    """

    format: int
    description: str
    network: dict[str, Any]
    parameters: NonNegativeInt | None
    recipe: dict[str, Any]
    training: dict[str, Any]
    scores: tuple[dict[str, Any], ...]
    backgrounds: str = ""
    limits: tuple[str, ...] = ()
    wiper: dict[str, Any] | None = None
    int8: tuple[dict[str, Any], ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.network.get("name"), str):
            raise ValueError("network.name is missing, or is not a string")
        if len(self.fingerprints) % _HASH_BYTES:
            raise ValueError(f"backgrounds must hold hashes of {_HASH_BYTES} bytes")

    @property
    def fingerprints(self) -> bytes:
        """The decoded `backgrounds`."""
        try:
            return base64.b64decode(self.backgrounds, validate=True)
        except ValueError:
            raise ValueError("backgrounds is not Base64") from None

    def summary(self) -> dict[str, Any]:
        """Return the card as JSON-serializable data, without `backgrounds`."""
        return {key: value for key, value in asdict(self).items() if key != "backgrounds"}


def parse_card(text: str | None, path: Path) -> Card:
    """Parse the card of the file `path`, or raise a DerainError that names the file and the cause."""
    if text is None:
        raise DerainError(f"{path}: has no model card; make the file with `derain export`")
    try:
        fields = json.loads(text)
        if not isinstance(fields, dict) or type(version := fields.get("format")) is not int or version < 1:
            raise ValueError("format is missing, or is not a positive integer")
        if version > CARD_FORMAT:
            raise DerainError(f"{path}: has format {version}, which this release can't read; upgrade derain")
        if version >= 3 or "capabilities" in fields:
            return parse_config(Card, fields)
        card = parse_config(Card, fields | {"capabilities": {}})
        capabilities = get_builtin_capabilities(card.network["name"], card.size_multiple, card.halo)
        return replace(card, capabilities=capabilities)
    except RecursionError:
        cause = "it is nested too deeply"
    except (ValueError, OverflowError) as error:
        cause = textwrap.shorten(str(error), 200)
    raise DerainError(f"{path}: its model card is damaged: {cause}")
