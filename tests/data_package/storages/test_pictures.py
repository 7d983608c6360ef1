"""Pixels stay what they are, whatever the file's depth, channels and orientation."""

import io
import struct
import zlib

import h5py
import numpy as np
import pytest
from helpers import assert_same
from PIL import Image, ImageOps

import uniframe_data as ud

RNG = np.random.default_rng(0)
DEEP = RNG.integers(0, 65536, (5, 7, 4), np.uint16)
RGBA = RNG.integers(0, 256, (5, 7, 4), np.uint8)
INDICES = RNG.integers(0, 20, (5, 7), np.uint8)
PALETTE = RNG.integers(0, 256, (20, 3), np.uint8)


def saved(image, format="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(output := io.BytesIO(), format, **options)
    return output.getvalue()


def deep_png(pixels, orientation=1):
    exif = Image.Exif()
    exif[274] = orientation
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels)
    chunks = [b"IHDR" + header, b"eXIf" + exif.tobytes()[6:], b"IDAT" + zlib.compress(lines), b"IEND"]
    framed = [(len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def tiff(pixels):
    height, width, channels = pixels.shape
    tags = {256: width, 257: height, 258: 8 * pixels.itemsize, 259: 1, 262: 2 if channels == 3 else 1, 273: 8}
    tags |= {277: channels, 278: height, 279: pixels.nbytes, 339: 2 if pixels.dtype.kind == "i" else 1}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return (
        b"II*\0" + struct.pack("<I", 8 + pixels.nbytes) + pixels.tobytes() + bytes([len(tags), 0]) + entries + bytes(4)
    )


def with_palette(palette=PALETTE, format="PNG"):
    image = Image.fromarray(INDICES)
    image.putpalette(palette.tobytes())
    return saved(image, format)


def read(*files, **options):
    return ud.StorageBatch(ud.ImageStorage.open(files, **options))[:]


CMYK = Image.frombytes("CMYK", (7, 5), RGBA.tobytes())
OPAQUE = np.dstack([RGBA[..., :3], np.full((5, 7), 255, np.uint8)])
WIDE = DEEP[..., :1].astype(np.uint32) << 16
SIGNED = RGBA[..., :1].view(np.int8)
# The file, what it reads as, and what it reads as with image_mode="stored".
EXACT = {
    "16-bit png": (deep_png(DEEP[..., :3]), DEEP[..., :3], DEEP[..., :3]),
    "16-bit tiff": (tiff(DEEP[..., :3]), DEEP[..., :3], DEEP[..., :3]),
    "depth png": (deep_png(DEEP[..., :1]), DEEP[..., :1], DEEP[..., :1]),
    "uint32 tiff": (tiff(WIDE), WIDE, WIDE),
    "int8 tiff": (tiff(SIGNED), SIGNED, SIGNED),
    "palette png": (with_palette(), INDICES[..., None], INDICES[..., None]),
    "palette tiff": (with_palette(format="TIFF"), INDICES[..., None], INDICES[..., None]),
    "opaque": (saved(OPAQUE), OPAQUE[..., :3], OPAQUE),
    "grey": (saved(INDICES), INDICES[..., None].repeat(3, 2), INDICES[..., None]),
    "1-bit": (saved(INDICES > 9), np.uint8(INDICES[..., None] > [9, 9, 9]) * 255, np.uint8(INDICES[..., None] > 9)),
    "cmyk": (saved(CMYK, "TIFF"), np.asarray(CMYK.convert("RGB")), RGBA),
    "bmp": (saved(RGBA[..., :3], "BMP"), RGBA[..., :3], RGBA[..., :3]),
    "webp": (saved(RGBA[..., :3], "WEBP", lossless=True), RGBA[..., :3], RGBA[..., :3]),
}


@pytest.mark.parametrize("name", EXACT)
def test_values_are_exact(name):
    file, expected, stored = EXACT[name]
    assert_same(read(file, file), np.stack([expected] * 2))
    assert_same(read(file, image_mode="stored")[0], stored)


@pytest.mark.parametrize("pixels", [RGBA, RGBA[..., :2], DEEP, DEEP[..., :2]], ids=lambda p: f"{p.dtype}{p.shape}")
def test_alpha_is_not_dropped_in_silence(tmp_path, pixels):
    (tmp_path / "0.png").write_bytes(saved(pixels) if pixels.dtype == np.uint8 else deep_png(pixels))
    with pytest.warns(ud.DataWarning, match=r'0.png.*alpha.*image_mode="stored".*image_mode="rgb"'):
        assert_same(ud.open_dataset(tmp_path)[0]["image"][..., 0], pixels[..., 0])
    assert_same(ud.open_dataset(tmp_path, image_mode="stored")[0]["image"], pixels)
    assert ud.open_dataset(tmp_path, image_mode="rgb")[0]["image"].shape[2] in (1, 3)


def test_a_loss_in_a_later_row_is_reported_too():
    plain, deep = saved(RGBA[..., :3]), deep_png(DEEP[..., :3])
    with pytest.warns(ud.DataWarning, match=r"row 1.*16-bit"):
        read(plain, deep)
    assert_same(read(deep, plain, image_mode="rgb"), np.stack([np.uint8(DEEP[..., :3] >> 8), RGBA[..., :3]]))
    with pytest.warns(ud.DataWarning, match="first of its 2 pages"):
        read(plain, saved(RGBA[..., :3], "TIFF", save_all=True, append_images=[Image.fromarray(RGBA[..., 1:])]))


def test_palettes_that_only_save_space_give_colours():
    colours = np.stack([PALETTE[INDICES], PALETTE[::-1][INDICES]])
    assert_same(read(with_palette(), image_mode="rgb"), colours[:1])
    assert_same(read(with_palette(), saved(colours[1])), colours)
    with pytest.warns(ud.DataWarning, match="palette differs"):
        assert_same(read(with_palette(), with_palette(PALETTE[::-1])), colours)
    assert_same(read(with_palette(), with_palette(PALETTE[::-1]), image_mode="stored")[1, ..., 0], INDICES)
    files = [with_palette(), saved(colours[1]), *[with_palette()] * 30]
    with pytest.raises(ud.CorruptDataError, match=r'row 1.*image_mode="rgb"'):
        read(*files)
    assert_same(read(*files, image_mode="rgb")[:2], colours)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_upright(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    square = RGBA[:5, :5, :3]
    jpeg = saved(square, "JPEG", exif=exif)
    jpeg = jpeg[:2] + b"\xff\xfe\x02\x02" + bytes(512) + jpeg[2:]  # A long comment before the orientation.
    assert_same(read(jpeg)[0], np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg)))))
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(saved(RGBA[..., :3], exif=exif)))))
    assert_same(read(saved(RGBA[..., :3], exif=exif))[0], upright)
    assert_same(read(deep_png(np.uint16(RGBA[..., :3]), orientation))[0], np.uint16(upright))
    assert_same(read(saved(square, "TIFF", exif=exif)), read(saved(square, exif=exif)))


def test_a_cmyk_jpeg_reads_as_pillow_shows_it():
    jpeg = saved(CMYK, "JPEG")
    assert_same(read(jpeg)[0], np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB")))


def test_swapping_red_and_blue_leaves_alpha_in_place(tmp_path):
    (tmp_path / "0.png").write_bytes(saved(RGBA))
    assert_same(ud.open_dataset(tmp_path, swap_red_blue=True, image_mode="stored")[0]["image"], RGBA[..., [2, 1, 0, 3]])


@pytest.mark.parametrize("name", ["16-bit png", "palette png", "uint32 tiff", "webp"])
def test_values_survive_hdf5_rows_and_a_conversion(tmp_path, name):
    file, expected, _ = EXACT[name]
    with h5py.File(tmp_path / "a.hdf5", "w") as root:
        rows = root.create_dataset("data/demo_0/obs/camera", (2,), h5py.vlen_dtype(np.uint8))
        rows[0] = rows[1] = np.frombuffer(file, np.uint8)
        root["data/demo_0/actions"] = np.zeros((2, 1))
    ud.convert_dataset(tmp_path / "a.hdf5", tmp_path / "converted")
    for path in ("a.hdf5", "converted"):
        assert_same(ud.open_dataset(tmp_path / path)[1]["obs"]["camera"], expected)
