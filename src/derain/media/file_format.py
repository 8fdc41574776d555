"""The record that describes an image format or a video container."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    """A file format. `signature` is a regular expression that matches the start of its files."""

    name: str
    suffixes: tuple[str, ...]
    signature: bytes
    muxer: str | None = None  # FFmpeg's name for a video container; None for an image format
