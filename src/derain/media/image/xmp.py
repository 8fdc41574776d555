"""Edit XMP packets as bytes, so that everything but the edited properties is unchanged."""

import re

# Properties that embed a copy of the rainy image, or declare an item that is not written.
# Each row: what to call it in a notice (None for no notice), customary prefix, namespace, property names.
_REMOVED_PROPERTIES = (
    (None, rb"xmp|xap", rb"ns.adobe.com/xap/1.0/", rb"Thumbnails|PageInfo"),
    (None, rb"Container|GContainer", rb"ns.google.com/photos/(?:dd/)?1.0/container/", None),
    (None, rb"Item|GContainerItem", rb"ns.google.com/photos/(?:dd/)?1.0/(?:container/)?item/", None),
    ("gain map", rb"hdrgm", rb"ns.adobe.com/hdr-gain-map/1.0/", None),
    ("gain map", rb"HDRGainMap", rb"ns.apple.com/HDRGainMap/1.0/", None),
    ("motion clip", rb"GCamera", rb"ns.google.com/photos/1.0/camera/", rb"(?:MotionPhoto|MicroVideo)\w*"),
    ("depth map", rb"GDepth", rb"ns.google.com/photos/1.0/depthmap/", None),
    ("depth map", rb"Device", rb"ns.google.com/photos/dd/1.0/device/?", None),
    ("embedded original image", rb"GImage", rb"ns.google.com/photos/1.0/image/", None),
)
_QUOTED = rb"""\s*=\s*(?:"[^"]*"|'[^']*')"""
_GUID = re.compile(rb"""HasExtendedXMP(?:\s*=\s*["']|>)\s*([0-9A-Fa-f]{32})""")
_RDF_BODY = re.compile(rb"<rdf:RDF\b[^>]*>(.*)</rdf:RDF>", re.DOTALL)
_EXTENSION_STUB = (
    b'<?xpacket begin="\xef\xbb\xbf" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about="" '
    b'xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="%s"/>'
    b'</rdf:RDF></x:xmpmeta><?xpacket end="w"?>' % (b"0" * 32)
)


def remove_embedded_items(packet: bytes) -> tuple[bytes, list[str]]:
    """Remove previews and the declarations of dropped items. Returns the packet and the items' names."""
    removed = []
    for label, customary_prefix, namespace, names in _REMOVED_PROPERTIES:
        declaration = rb"""\s+xmlns:([\w.-]+)\s*=\s*["']https?://%s["']""" % namespace
        if not re.search(namespace, packet) and not names:
            continue
        prefixes = b"|".join(map(re.escape, re.findall(declaration, packet))) or customary_prefix
        cleaned = _remove_properties(packet, rb"(?:%s):(?:%s)" % (prefixes, names or rb"[\w.-]+"))
        if label and cleaned != packet:
            removed.append(label)
        packet = cleaned if names else re.sub(declaration, b"", cleaned)
    return packet, removed


def reset_orientation(packet: bytes) -> bytes:
    """Set `tiff:Orientation`, if present, to 1."""
    return re.sub(rb"""(tiff:Orientation(?:\s*=\s*["']|>))\d""", rb"\g<1>1", packet)


def get_extension_guid(packet: bytes) -> bytes | None:
    """Return the identifier of the extended XMP that a JPEG's standard packet refers to."""
    return match[1] if (match := _GUID.search(packet)) else None


def merge_extension(packet: bytes, extension: bytes) -> bytes:
    """Return one packet with the properties of a JPEG's standard and extended XMP."""
    return merge_packets(_remove_properties(packet, rb"xmpNote:HasExtendedXMP"), extension)


def merge_packets(packet: bytes, extension: bytes) -> bytes:
    """Return `packet` with the properties of `extension` appended."""
    if not (body := _RDF_BODY.search(extension)):
        return packet
    # Namespaces may be declared on the two enclosing elements, which are not copied.
    declarations = re.findall(rb"(\sxmlns:[\w.-]+)(%s)" % _QUOTED, extension[: body.start(1)])
    root = re.search(rb"<rdf:RDF\b[^>]*", packet)
    if not root:
        return extension
    added = b"".join(name + value for name, value in dict(declarations).items() if name not in root[0])
    head, closing_tag, tail = packet[root.end() :].rpartition(b"</rdf:RDF>")
    return packet[: root.end()] + added + head + body[1] + closing_tag + tail


def split_packet(packet: bytes, max_size: int) -> tuple[bytes, bytes]:
    """Return a standard packet of at most `max_size` bytes, and the extended XMP, which may be empty."""
    if len(packet) <= max_size:
        return packet, b""
    body = re.sub(rb"<\?xpacket[^>]*>", b"", packet).strip(b"\0 \t\r\n")
    return (body, b"") if len(body) <= max_size else (_EXTENSION_STUB, body)


def _remove_properties(packet: bytes, name: bytes) -> bytes:
    element = rb"<(%s)(?:\s[^<>]*?)?(?:/>|>.*?(?:</\1\s*>|\Z))" % name
    return re.sub(rb"\s%s%s" % (name, _QUOTED), b"", re.sub(element, b"", packet, flags=re.DOTALL))
