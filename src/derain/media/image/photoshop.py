"""Photoshop image resources, the container of IPTC in JPEG and PNG files."""

import re
from collections.abc import Collection, Iterator

IPTC_RESOURCE = 0x0404
THUMBNAIL_RESOURCES = (0x0409, 0x040C)

_HEADER = re.compile(rb"(?:8BIM|PHUT|DCSR|AgHg|MeSa)(..)(.)", re.DOTALL)


def remove_resources(resources: bytes, identifiers: Collection[int]) -> bytes:
    """Return `resources` without those that have one of `identifiers`."""
    parts, position = [], 0
    for identifier, start, _, end in _walk_resources(resources):
        if identifier in identifiers:
            parts.append(resources[position:start])
            position = end
    return b"".join([*parts, resources[position:]])


def get_iptc(resources: bytes) -> bytes:
    """Return the IPTC records, or b"" if there are none."""
    blocks = (data for identifier, _, data, _ in _walk_resources(resources) if identifier == IPTC_RESOURCE)
    return next(blocks, b"")


def add_iptc(resources: bytes, iptc: bytes) -> bytes:
    """Return `resources` with `iptc` as their IPTC records, unless `iptc` is empty."""
    if not iptc:
        return resources
    resource = b"8BIM\x04\x04\0\0" + len(iptc).to_bytes(4) + iptc + bytes(len(iptc) % 2)
    return resource + remove_resources(resources, [IPTC_RESOURCE])


def _walk_resources(resources: bytes) -> Iterator[tuple[int, int, bytes, int]]:
    """Yield each resource's identifier, start, data and end."""
    end = 0
    while header := _HEADER.search(resources, end):
        data_start = header.end() + (header[2][0] | 1) + 4  # the name is padded to an even size
        size = int.from_bytes(resources[data_start - 4 : data_start])
        data = resources[data_start : data_start + size]
        end = data_start + size
        end += size % 2 and resources[end : end + 1] == b"\0"
        yield int.from_bytes(header[1]), header.start(), data, end
