"""An image's metadata, independent of the file format."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from derain.media.image import exif, photoshop, xmp


@dataclass
class Metadata:
    """Each block holds the source's bytes, less previews of the rainy image."""

    exif: bytes = b""
    xmp: bytes = b""
    extended_xmp: bytes = b""  # JPEG's continuation of a large packet
    photoshop: bytes = b""  # image resources, which include IPTC
    icc_profile: bytes = b""
    comments: list[bytes] = field(default_factory=list)
    text: dict[str, str] = field(default_factory=dict)  # PNG text, by keyword
    dpi: tuple[float, float] | None = None
    cicp: tuple[int, int] | None = None  # ITU-T H.273 color primaries and transfer characteristics
    is_narrow_range: bool = False  # a PNG whose cICP chunk says so
    native: Any = None  # what only the source's format holds, in a type of that format's module
    native_names: list[str] = field(default_factory=list)  # of what a change of format loses
    dropped_names: list[str] = field(default_factory=list)  # of what no output holds

    @property
    def needs_cicp(self) -> bool:
        """Whether the colors are not sRGB, and only the code points say so."""
        primaries, transfer = self.cicp or (1, 13)
        return not self.icc_profile and (primaries not in (0, 1, 2) or transfer in (8, 16, 18))

    def remove_previews(self) -> None:
        """Remove thumbnails, and the declarations of items that are not written."""
        try:
            self.exif = self.exif and exif.remove_thumbnails(self.exif.removeprefix(exif.PREFIX))
        except ValueError:
            self.exif = b""
            self.dropped_names.append("corrupt EXIF")
        self.xmp, names = xmp.remove_embedded_items(self.xmp)
        self.extended_xmp, extended_names = xmp.remove_embedded_items(self.extended_xmp)
        self.photoshop = photoshop.remove_resources(self.photoshop, photoshop.THUMBNAIL_RESOURCES)
        self.dropped_names += names + extended_names

    def with_upright_geometry(self, width: int, height: int, *, is_transposed: bool = False) -> Self:
        """Return a copy that describes upright pixels of this size."""
        ifd, dpi = exif.parse_exif(self.exif), self.dpi
        exif.set_geometry(ifd, width, height)
        if is_transposed and dpi and dpi[0] != dpi[1]:
            dpi = (dpi[1], dpi[0])
            if exif.get_dpi(ifd):
                exif.set_dpi(ifd, dpi)
        return replace(
            self,
            exif=exif.update_exif(self.exif, ifd),
            xmp=xmp.reset_orientation(self.xmp),
            extended_xmp=xmp.reset_orientation(self.extended_xmp),
            dpi=dpi,
        )
