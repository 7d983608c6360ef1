"""Pictures to image files and back. It uses `arrays`, Pillow and simplejpeg, so import it only when it is needed."""

from ._codecs import (
    DECODE_ERRORS,
    can_encode,
    check_encodable,
    decode,
    decode_into,
    encode,
    format_of,
    looks_like_image,
    palette_of,
)

__all__ = [
    "DECODE_ERRORS",
    "can_encode",
    "check_encodable",
    "decode",
    "decode_into",
    "encode",
    "format_of",
    "looks_like_image",
    "palette_of",
]
