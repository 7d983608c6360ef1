"""What a packet's own headers say about decoding it. A container's keyframe flags alone are not trusted."""

import re
from collections.abc import Callable, Iterator
from typing import TypeAlias

# What a packet's headers say of it, as bits. They are plain numbers, since an enum's operators cost more than parsing.
Traits: TypeAlias = int
ENTRY = 1  # Decoding may start here, and is exact from this frame on.
SKIPPABLE = 2  # No other frame depends on it.
BIDIRECTIONAL = 4  # A B-frame: the stream's frames are probably reordered.
IRREGULAR = 8  # It may not give exactly one frame, or it changes state that later frames need.

Inspect: TypeAlias = Callable[[bytes | memoryview, bool], Traits]
_Parse: TypeAlias = Callable[[bytes, bool], Traits]

_START_CODE = re.compile(b"\0\0\1")
_X264_BUILD = re.compile(rb"x264 - core (\d+)")


class _Bits:
    """Reads the first 64 bits of a header, a field at a time."""

    def __init__(self, data: bytes) -> None:
        self._value = int.from_bytes(data[:8].ljust(8, b"\0"))
        self._left = 64

    def read(self, count: int) -> int:
        self._left -= count
        return (self._value >> self._left) & ((1 << count) - 1)

    def golomb(self) -> int:
        zeros = self._left - (self._value & ((1 << self._left) - 1)).bit_length()
        return self.read(2 * zeros + 1) - 1


def nal_units(data: bytes, length_size: int) -> Iterator[bytes]:
    """The NAL units of a packet, which have length prefixes, or start codes if `length_size` is 0."""
    if not length_size:
        yield from (unit.rstrip(b"\0") for unit in _START_CODE.split(data)[1:])
        return
    position = 0
    while position + length_size < len(data):
        start = position + length_size
        position = start + int.from_bytes(data[position:start])
        yield data[start:position]


def _is_exact_recovery_point(sei: bytes) -> bool:
    position = 1
    while position + 2 < len(sei) and 255 not in sei[position : position + 2]:
        if sei[position] == 6:
            return bool(sei[position + 2] & 0x80)  # recovery_frame_cnt is 0.
        position += 2 + sei[position + 1]
    return False


def _h264(extradata: bytes) -> _Parse:
    length_size = (extradata[4] & 3) + 1 if extradata[:1] == b"\1" else 0
    is_444 = extradata[1:2] == b"\xf4"

    def inspect(data: bytes, flagged: bool) -> Traits:
        traits = 0
        pictures = 0
        recovery = False
        referenced = False
        intra = True
        idr = False
        for unit in filter(None, nal_units(data, length_size)):
            kind = unit[0] & 31
            if kind in (1, 5):
                bits = _Bits(unit[1:9])
                pictures += bits.golomb() == 0
                slice_type = bits.golomb() % 5
                traits |= BIDIRECTIONAL if slice_type == 1 else 0
                intra = intra and slice_type == 2
                idr = kind == 5
                referenced = referenced or unit[0] > 31
            elif kind == 6:
                recovery = recovery or _is_exact_recovery_point(unit)
                # The decoder works around faults of old encoders only once it has seen their name.
                build = _X264_BUILD.search(unit)
                if build and int(build[1]) < (151 if is_444 else 44):
                    traits |= IRREGULAR
            elif kind in (2, 3, 4, 20) or (kind in (7, 8) and unit.rstrip(b"\0") not in extradata):
                traits |= IRREGULAR
        if idr or (flagged and recovery and intra):
            traits |= ENTRY
        return traits | (IRREGULAR if pictures != 1 else 0 if referenced else SKIPPABLE)

    return inspect


def _hevc(extradata: bytes) -> _Parse:
    has_record = extradata[:1] == b"\1" and len(extradata) > 22
    length_size = (extradata[21] & 3) + 1 if has_record else 0
    layers = extradata[21] >> 3 & 7 if has_record else 0

    def inspect(data: bytes, flagged: bool) -> Traits:
        traits = 0
        pictures = 0
        for unit in filter(None, nal_units(data, length_size)):
            kind = unit[0] >> 1 & 63
            if kind < 32 and unit[2] & 0x80:  # The first slice of a picture.
                pictures += 1
                bits = _Bits(unit[2:10])
                bits.read(2 if 16 <= kind <= 23 else 1)
                bits.golomb()
                traits |= BIDIRECTIONAL if bits.golomb() == 0 else 0
                traits |= ENTRY if kind in (19, 20, 21) else 0
                # Such a picture may still be a reference for a higher temporal layer.
                traits |= SKIPPABLE if kind <= 14 and kind % 2 == 0 and unit[1] & 7 == layers else 0
            # Splices and ends of sequence make the decoder drop pictures.
            if kind in (16, 17, 18, 36, 37) or (kind in (32, 33, 34) and unit.rstrip(b"\0") not in extradata):
                traits |= IRREGULAR
        return traits | (IRREGULAR if pictures != 1 else 0)

    return inspect


def _av1(data: bytes, flagged: bool) -> Traits:
    position = 0
    while flagged and position < len(data):
        header = data[position]
        size = 0
        shift = 0
        position += 2 if header & 4 else 1
        while header & 2:
            size |= (data[position] & 127) << shift
            position = position + 1
            shift = shift + 7
            if data[position - 1] < 128:
                break
        if header >> 3 & 15 in (3, 6):  # A frame's header: a new key frame, shown at once, is an entry.
            return ENTRY if data[position] >> 4 == 1 else 0
        position += size if header & 2 else len(data)
    return 0


def _vp9(data: bytes, flagged: bool) -> Traits:
    bits = _Bits(data)
    if bits.read(4) & 3 == 3:  # Profile 3 has a reserved bit.
        bits.read(1)
    if bits.read(1):  # It shows an earlier frame.
        return 0
    is_key = not bits.read(1)
    is_shown = bits.read(1)
    is_superframe = data[-1] >> 5 == 6
    if not is_shown:
        return 0 if is_superframe else IRREGULAR
    return ENTRY if is_key else 0


def _as_flagged(data: bytes, flagged: bool) -> Traits:
    return ENTRY if flagged else 0


def _unknown(data: bytes, flagged: bool) -> Traits:
    return IRREGULAR


def inspector(codec: str, extradata: bytes, intra_only: bool) -> Inspect:
    """The function that inspects the packets of a stream. What it cannot parse is irregular."""
    known: dict[str, Callable[[], _Parse]] = {
        "h264": lambda: _h264(extradata.ljust(5, b"\0")),
        "hevc": lambda: _hevc(extradata),
        "av1": lambda: _av1,
        "vp9": lambda: _vp9,
        "ffv1": lambda: _as_flagged,
    }
    inspect = known[codec]() if codec in known else _as_flagged if intra_only else _unknown

    def guarded(data: bytes | memoryview, flagged: bool) -> Traits:
        try:
            return inspect(bytes(data), flagged)
        except (IndexError, ValueError):
            return IRREGULAR

    return guarded


def is_idr(codec: str, extradata: bytes, data: bytes) -> bool:
    """Whether an entry also resets the decoder, so that it can follow another stream with the same parameters."""
    if codec == "h264":
        return extradata[:1] == b"\1" and any(
            unit[0] & 31 == 5 for unit in nal_units(data, (extradata[4] & 3) + 1) if unit
        )
    if codec == "hevc":
        units = nal_units(data, (extradata[21] & 3) + 1) if extradata[:1] == b"\1" and len(extradata) > 22 else ()
        return any(unit[0] >> 1 & 63 in (19, 20) for unit in units if unit)
    return True
