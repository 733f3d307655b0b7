"""Encodes a cairo image as PNG.

The encoders of cairo and Pillow try every filter on every row. For a chart, that takes four times
as long as compressing the rows unfiltered, and gives a larger file.
"""

import struct
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_BIT_DEPTH = 8
_RGB_COLOUR_TYPE = 2
_COMPRESSION_LEVEL = 2


def encode_png(surface: Any, description: str) -> bytes:
    """`surface` has FORMAT_RGB24, whose pixels are 32-bit integers in native byte order."""
    surface.flush()
    width = surface.get_width()
    height = surface.get_height()
    pixels = np.frombuffer(surface.get_data(), np.uint32).reshape(height, -1)[:, :width]
    bgrx = pixels.astype("<u4", copy=False).view(np.uint8)
    rows = np.zeros((height, 1 + 3 * width), np.uint8)  # each starts with filter type 0
    for channel in range(3):
        rows[:, 1 + channel :: 3] = bgrx[:, 2 - channel :: 4]
    chunks = (
        (b"IHDR", struct.pack(">IIBB3x", width, height, _BIT_DEPTH, _RGB_COLOUR_TYPE)),
        (b"tEXt", b"Description\0" + description.encode("latin-1")),
        (b"IDAT", zlib_ng.compress(rows.data, _COMPRESSION_LEVEL)),
        (b"IEND", b""),
    )
    return _SIGNATURE + b"".join(
        len(content).to_bytes(4) + name + content + zlib_ng.crc32(name + content).to_bytes(4)
        for name, content in chunks
    )
