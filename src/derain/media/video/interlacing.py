"""Read and set field order. PyAV exposes a frame's only through filters."""

import av
from av.filter import Graph

from derain.media.video.reader import Track

# AVFieldOrder. FFmpeg flags frames as top field first for the orders TT and TB.
_TT, _BB, _TB, _BT = 2, 3, 4, 5


def detect_field_order(track: Track) -> int | None:
    """Return FFmpeg's code for a track's field order, or None if it is progressive."""
    frame = track.first_frame
    stated = track.stream.codec_context.field_order if track.stream else None
    if frame.height % 2 or not (frame.interlaced_frame or stated in (_TT, _BB, _TB, _BT)):
        return None
    if not frame.interlaced_frame:
        return stated
    graph = _create_graph(frame, "select", "eq(interlace_type,TOPFIRST)")
    graph.vpush(frame)
    try:
        graph.vpull()
    except BlockingIOError:
        return _BT if stated == _BT else _BB
    return _TB if stated == _TB else _TT


def get_field_order_name(field_order: int) -> str:
    """Return "tff" if the top field is first, else "bff"."""
    return "tff" if field_order in (_TT, _TB) else "bff"


class FieldFlagger:
    """Flags frames like `example` as interlaced, because encoders take the field order from each frame."""

    def __init__(self, example: av.VideoFrame, field_order: int) -> None:
        self._graph = _create_graph(example, "setfield", get_field_order_name(field_order))

    def flag_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Return a flagged reference to the same samples."""
        self._graph.vpush(frame)
        return self._graph.vpull()


def _create_graph(example: av.VideoFrame, name: str, arguments: str) -> Graph:
    graph = Graph()
    source = graph.add_buffer(
        width=example.width, height=example.height, format=example.format, time_base=example.time_base
    )
    graph.link_nodes(source, graph.add(name, arguments), graph.add("buffersink")).configure()
    return graph
