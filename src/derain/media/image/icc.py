"""Express PNG's `gAMA` and `cHRM` chunks as an ICC profile, which the other formats can hold."""

import struct
from collections.abc import Iterable, Sequence

import numpy as np

SRGB_GAMMA = 1 / 2.2
SRGB_CHROMATICITIES = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)

_D50 = np.array([0.9642, 1, 0.8249])
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])


def build_profile(gamma: float, chromaticities: Sequence[float], *, is_gray: bool) -> bytes:
    """Build a version 2 display profile. Raises ValueError if the values are degenerate.

    Args:
        gamma: The encoding exponent, such as 1 / 2.2.
        chromaticities: x and y of the white point, red, green and blue.
        is_gray: Whether the profile is for one channel, in which case only `gamma` applies.
    """
    if not 1 / 255 < gamma < 255 or min(chromaticities[1::2]) <= 0:
        raise ValueError("gamma or chromaticities out of range")
    curve = b"curv\0\0\0\0" + struct.pack(">IH2x", 1, round(256 / gamma))
    tags = {
        b"desc": b"desc\0\0\0\0" + struct.pack(">I100s", 18, b"PNG gAMA and cHRM"),
        b"cprt": b"text\0\0\0\0No copyright\0\0\0\0",
        b"wtpt": b"XYZ \0\0\0\0" + _pack_fixed_point(_D50),
    }
    if is_gray:
        tags[b"kTRC"] = curve
    else:
        x, y = np.reshape(chromaticities, (4, 2)).T
        white, *primaries = np.stack([x / y, np.ones(4), (1 - x - y) / y], axis=1)
        to_xyz = np.transpose(primaries) * np.linalg.solve(np.transpose(primaries), white)
        to_d50 = np.linalg.solve(_BRADFORD, np.diag((_BRADFORD @ _D50) / (_BRADFORD @ white)) @ _BRADFORD)
        for channel, column in zip((b"r", b"g", b"b"), (to_d50 @ to_xyz).T, strict=True):
            tags |= {channel + b"XYZ": b"XYZ \0\0\0\0" + _pack_fixed_point(column), channel + b"TRC": curve}
    table, offset = len(tags).to_bytes(4), 132 + 12 * len(tags)
    for name, data in tags.items():
        table += name + struct.pack(">II", offset, len(data))
        offset += len(data)
    spaces = b"mntrGRAYXYZ " if is_gray else b"mntrRGB XYZ "
    header = struct.pack(">I4xI12s6H4s28x", offset, 0x02100000, spaces, 2000, 1, 1, 0, 0, 0, b"acsp")
    return (header + _pack_fixed_point(_D50)).ljust(128, b"\0") + table + b"".join(tags.values())


def _pack_fixed_point(values: Iterable[float]) -> bytes:
    return np.rint(np.clip(list(values), -32767, 32767) * 65536).astype(">i4").tobytes()
