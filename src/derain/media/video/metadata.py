"""Choose the metadata that an output gets, and name what it has lost."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

from derain.media.video.demuxer import list_video_streams, open_demuxer
from derain.media.video.reader import Track, VideoReader, open_video

# Tags that describe one encoding of the video, and not its content.
_TECHNICAL_TAGS = re.compile(
    r"(major_brand|minor_version|compatible_brands|encoder|software|duration|alpha_mode|bps|number_of_\w+"
    r"|_statistics_\w+|wmfsdk\w+|isvbr|(video|audio)datarate|can_?seektoend|has(video|audio|metadata|keyframes))(-\w+)?",
    re.IGNORECASE,
)
# Tags that muxers set or omit by themselves.
_DEFAULT_TAGS = (
    "handler_name",
    "vendor_id",
    "service_name",
    "service_provider",
    "variant_bitrate",
    "stereo_mode",
)
_SIDE_DATA_NAMES = {
    "SPHERICAL": "the 360-degree projection",
    "STEREO3D": "the stereo 3D layout",
    "DISPLAYMATRIX": "the rotation",
    "MASTERING_DISPLAY_METADATA": "HDR mastering display metadata",
    "CONTENT_LIGHT_LEVEL": "HDR content light levels",
    "AMBIENT_VIEWING_ENVIRONMENT": "the HDR viewing environment",
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata",
    "DYNAMIC_HDR_VIVID": "HDR Vivid metadata",
    "DOVI_RPU_BUFFER": "Dolby Vision metadata",
    "ICC_PROFILE": "the ICC profile",
    "A53_CC": "closed captions",
}


_APPLE_ONLY = {_SIDE_DATA_NAMES["SPHERICAL"], _SIDE_DATA_NAMES["STEREO3D"]}


def select_tags(tags: Mapping[str, str], is_partial: bool) -> dict[str, str]:
    """Return the tags that still hold after encoding again. A part of a video has another timecode."""
    kept = {key: value for key, value in tags.items() if not _TECHNICAL_TAGS.fullmatch(key)}
    return {key: value for key, value in kept.items() if not (is_partial and key.lower() == "timecode")}


def list_side_data(tracks: Iterable[Track]) -> set[str]:
    """Return the names of the side data that tracks have."""
    names = set()
    for track in tracks:
        side_data = track.first_frame.side_data
        names |= {name for key, name in _SIDE_DATA_NAMES.items() if key in side_data}
        if track.stream:
            stated = track.stream.codec_context.coded_side_data
            names |= {"Dolby Vision metadata"} if "dovi_conf" in stated else set()
            names |= {"the display crop"} if "frame_cropping" in stated else set()
            names |= {"the second view"} if track.stream.disposition & Disposition.multilayer else set()
    return names


def list_lost_metadata(reader: VideoReader, output: Path) -> list[str]:
    """Read a finished output back, and return the names of what the source has and it lacks."""
    lost = list_side_data(reader.tracks.values())
    if lost:
        with open_video(output) as written:
            kept = list_side_data(written.tracks.values())
            is_mov = written.container.metadata.get("major_brand") == "qt  "
        # In MOV, FFmpeg writes only Apple's projection box.
        lost = (lost - kept) | {
            f"{name}, except for Apple's players" for name in kept & _APPLE_ONLY if is_mov
        }
    with open_demuxer(output) as demuxer:
        is_mp4 = demuxer.format.name.startswith("mov")
        lost |= {"chapters"} if reader.container.chapters() and not demuxer.chapters() else set()
        tags = _list_tags(reader.container) - _list_tags(demuxer)
    if is_mp4 and reader.container.format.name.startswith("mov"):
        tags.discard("xmp")  # copied as a box
    return sorted(lost) + [f"the tag {key}" for key in sorted(tags) if key.rpartition("-")[0] not in tags]


def _list_tags(demuxer: InputContainer) -> set[str]:
    owners: list[InputContainer | av.VideoStream] = [demuxer, *list_video_streams(demuxer)]
    tags = [tag for owner in owners for tag in select_tags(owner.metadata, is_partial=False).items()]
    return {key.lower() for key, value in tags if value.strip() not in ("", "und")} - set(_DEFAULT_TAGS)
