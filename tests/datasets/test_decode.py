import io
import re
import struct

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from fastlbp.captures.grey import to_grey
from fastlbp.captures.image_files import EXTENSIONS, decode, decode_colour
from fastlbp.errors import InputError

PICTURE = np.random.default_rng(0).integers(0, 256, (37, 50), np.uint8)
COLOUR = np.dstack([PICTURE, PICTURE[::-1], 255 - PICTURE])
DEEP = PICTURE * np.uint16(257)
SMOOTH = np.add.outer(4 * np.arange(37), 2 * np.arange(50)).astype(np.uint8)


def saved(image, kind, **options):
    stream = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(stream, kind, **options)
    return stream.getvalue()


def tiff(samples, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, samples, **options)
    return stream.getvalue()


def assert_picture(data, expected=PICTURE):
    np.testing.assert_array_equal(decode(data, "x"), expected, strict=True)


@pytest.mark.parametrize("kind", ["BMP", "PNG", "TIFF"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_colour_modes(kind, mode):
    assert_picture(saved(Image.fromarray(PICTURE).convert(mode), kind))


@pytest.mark.parametrize("kind", ["BMP", "PNG", "TIFF"])
def test_a_palette_gives_its_colours_not_its_indices(kind):
    image = Image.fromarray(255 - PICTURE)
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    assert_picture(saved(image, kind))


@pytest.mark.parametrize("extension", [".png", ".tif", ".pgm"])
def test_depth(extension):
    def encoded(image):
        return cv2.imencode(extension, image)[1].tobytes()

    wide = PICTURE.astype(np.uint16)
    assert_picture(encoded(PICTURE))
    assert_picture(encoded(wide * 257))
    assert_picture(encoded(wide * 256))
    assert_picture(encoded(wide * 15 + 1), (wide * 15 + 1).astype(np.float32) / 257)


def test_real_colour_is_the_same_at_both_depths():
    colour = np.stack([PICTURE, PICTURE[::-1], 255 - PICTURE], axis=2)
    expected = decode(saved(colour, "BMP"), "x")
    assert np.abs(expected - colour @ [0.299, 0.587, 0.114]).max() < 0.6
    assert_picture(cv2.imencode(".png", colour[..., ::-1].astype(np.uint16) * 257)[1].tobytes(), expected)


@pytest.mark.parametrize("kind", ["BMP", "PNG", "TIFF", "PPM", "WEBP"])
def test_colour_comes_in_rgb_order(kind):
    data = saved(COLOUR, kind, lossless=True)
    np.testing.assert_array_equal(decode_colour(data, "x"), COLOUR, strict=True)
    assert_picture(data, to_grey(COLOUR))
    assert_picture(data, cv2.cvtColor(COLOUR, cv2.COLOR_RGB2GRAY))


@pytest.mark.parametrize("kind", ["BMP", "PNG", "TIFF", "PPM"])
def test_one_bit(kind):
    assert_picture(saved(PICTURE > 127, kind), (PICTURE > 127) * np.uint8(255))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_alpha_is_dropped(kind):
    assert_picture(saved(np.dstack([PICTURE] * 3 + [SMOOTH]), kind, lossless=True, exact=True))
    assert_picture(saved(np.dstack([PICTURE, SMOOTH]), kind, lossless=True, exact=True))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_several_pages_give_the_first(kind):
    assert_picture(saved(PICTURE, kind, lossless=True, save_all=True, append_images=[Image.fromarray(SMOOTH)]))


def bmp(header, bits, compression, table, pixels):
    """Of 4×1 pixels."""
    info = struct.pack("<IiiHHIIiiII", header, 4, 1, 1, bits, compression, len(pixels), 0, 0, 0, 0) + table
    info = info.ljust(header, b"\0")
    return b"BM" + struct.pack("<III", 14 + len(info) + len(pixels), 0, 14 + len(info)) + info + pixels


def test_rare_bmps():
    greys = np.arange(256, dtype=np.uint8)
    assert decode(bmp(40, 8, 1, greys.repeat(4).tobytes(), b"\3\7\1\x09\0\1"), "x").tolist() == [[7, 7, 7, 9]]
    masked = bmp(124, 16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), struct.pack("<4H", 0xFFFF, 0, 0, 0xF800))
    assert decode(masked, "x").tolist() == [[255, 0, 0, 76]]
    oldest = b"BM" + struct.pack("<IIIIHHHH", 0, 0, 794, 12, 4, 1, 1, 8) + greys.repeat(3).tobytes() + b"\1\2\3\4"
    assert decode(oldest, "x").tolist() == [[1, 2, 3, 4]]


def test_a_bmp_with_run_lengths_is_checked_against_the_limit():
    data = bytearray(bmp(40, 8, 1, bytes(1024), b"\0\1"))
    struct.pack_into("<ii", data, 18, 20000, 20000)
    with pytest.raises(InputError, match="limit"):
        decode(bytes(data), "x")


def test_bmps_with_masks_of_32_bits():
    pixels = bytes([10, 20, 30, 0] * 4)
    for masks, colour in [((0xFF, 0xFF00, 0xFF0000), [10, 20, 30]), ((0xFF000000, 0xFF0000, 0xFF00), [0, 30, 20])]:
        data = bmp(124, 32, 3, struct.pack("<4I", *masks, 0xFFFFFFFF - sum(masks)), pixels)
        assert decode_colour(data, "x").tolist() == [[colour] * 4]


def test_pgm_as_text():
    text = b"P2\n# a comment\n50 37\n255\n" + " ".join(map(str, PICTURE.ravel())).encode() + b"\n"
    assert_picture(text)
    with pytest.raises(InputError, match="cut short"):
        decode(text[:-20], "x")


def test_flawed_png_metadata_spoils_nothing(capfd):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("note", "long " * 300_000, zip=True)
    notes.add_text("author", "someone")
    assert_picture(saved(PICTURE, "PNG", pnginfo=notes).replace(b"someone", b"another") + b"trailing")
    assert_picture(saved(PICTURE, "PNG", exif=b"Exif\0\0nonsense"))
    assert capfd.readouterr().err == ""


TIFFS = {
    "planes": (np.stack([PICTURE] * 3), {"photometric": "rgb", "planarconfig": "separate"}),
    "16-bit planes": (np.stack([DEEP] * 4), {"photometric": "rgb", "planarconfig": "separate", "tile": (16, 16)}),
    "grey and alpha planes": (np.stack([DEEP, ~DEEP]), {"planarconfig": "separate", "extrasamples": [2]}),
    "16-bit grey with alpha": (np.dstack([DEEP, ~DEEP]), {"photometric": "minisblack", "extrasamples": [2]}),
    "five channels": (np.dstack([PICTURE] * 3 + [SMOOTH] * 2), {"photometric": "rgb", "planarconfig": "contig"}),
    "white is zero": (~PICTURE, {"photometric": "miniswhite"}),
    "16-bit white is zero": (~DEEP, {"photometric": "miniswhite", "byteorder": ">"}),
    "float white is zero": (1 - PICTURE / 255, {"photometric": "miniswhite"}),
    "CMYK": (np.dstack([~PICTURE] * 3 + [0 * PICTURE]), {"photometric": "separated"}),
    "16-bit palette": (~DEEP, {"colormap": np.tile(~np.arange(65536, dtype=np.uint16), (3, 1))}),
    "signed": ((DEEP - 32768).view(np.int16), {}),
    "32 bits holding 8": (PICTURE.astype(np.int32), {}),
    "32 bits": (PICTURE * np.uint32(0x01010101), {}),
    "float16": (PICTURE.astype(np.float16), {}),
    "float32 colour": (np.dstack([PICTURE / np.float32(255)] * 3), {"photometric": "rgb"}),
    "float64": (PICTURE / 255, {"compression": "zlib", "predictor": True}),
    "BigTIFF": (PICTURE, {"bigtiff": True}),
    "big-endian BigTIFF": (DEEP, {"bigtiff": True, "byteorder": ">"}),
    **{name: (DEEP, {"compression": name, "tile": (16, 32)}) for name in ("lzw", "zlib", "packbits", "zstd", "lzma")},
}


@pytest.mark.parametrize("form", TIFFS)
def test_sound_tiffs(form):
    samples, options = TIFFS[form]
    assert_picture(tiff(samples, **options))


JPEG_TIFFS = {
    **{mode: saved(Image.fromarray(SMOOTH).convert(mode), "TIFF", compression="jpeg") for mode in ("L", "RGB", "CMYK")},
    "YCbCr": tiff(np.dstack([SMOOTH] * 3), compression="jpeg", photometric="rgb"),
    "Lab": saved(Image.fromarray(SMOOTH).convert("RGB").convert("LAB"), "TIFF", compression="jpeg"),
    "white is zero": tiff(~SMOOTH, compression="jpeg", photometric="miniswhite"),
    "planes": tiff(np.stack([SMOOTH] * 3), compression="jpeg", photometric="rgb", planarconfig="separate"),
}


@pytest.mark.parametrize("form", JPEG_TIFFS)
def test_jpeg_compressed_tiffs(form):
    assert np.abs(decode(JPEG_TIFFS[form], "x") - SMOOTH.astype(int)).mean() < 1


def test_tiffs_of_odd_depths_span_the_range():
    assert_picture(tiff(PICTURE >> 4, bitspersample=4), (PICTURE >> 4) * 17)
    assert_picture(tiff(DEEP >> 4, bitspersample=12), (DEEP >> 4 << 4).astype(np.float32) / 257)
    assert_picture(tiff(PICTURE < 128, photometric="miniswhite"), (PICTURE > 127) * np.uint8(255))
    assert_picture(saved(PICTURE > 127, "TIFF", compression="group4"), (PICTURE > 127) * np.uint8(255))


def test_a_preview_is_not_taken_for_the_picture():
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream) as writer:
        writer.write(PICTURE[::4, ::4], subfiletype=1)
        writer.write(PICTURE)
    with pytest.raises(InputError, match="preview"):
        decode(stream.getvalue(), "x")


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "TIFF jpeg", "JPEG", "WEBP"])
def test_exif_turns(kind, mode, orientation):
    kind, _, compression = kind.partition(" ")
    exif, stored = Image.Exif(), Image.fromarray(COLOUR).convert(mode)
    exif[0x0112] = orientation if 0 < orientation < 9 or not compression else 1
    plain = Image.fromarray(decode(saved(stored, kind, compression=compression or None), "x"))
    plain.info["exif"] = exif.tobytes()
    data = saved(stored, kind, exif=exif, compression=compression or None)
    assert_picture(data, np.array(ImageOps.exif_transpose(plain)))


@pytest.mark.parametrize("layout", [{}, {"byteorder": ">"}, {"bigtiff": True}, {"bigtiff": True, "byteorder": ">"}])
@pytest.mark.parametrize("tag_type", ["H", "I"])
def test_a_tiff_that_is_converted_to_rgb_is_turned_once(layout, tag_type):
    inks = np.rot90(np.dstack([~PICTURE] * 3 + [0 * PICTURE]))
    assert_picture(tiff(inks, photometric="separated", extratags=[(0x0112, tag_type, 1, 6, True)], **layout))


def test_png_exif_may_follow_the_pixels():
    exif = Image.Exif()
    exif[0x0112] = 3
    data = saved(PICTURE, "PNG", exif=exif)
    start, pixels = data.index(b"eXIf") - 4, data.index(b"IDAT") - 4
    assert_picture(data[:start] + data[pixels:-12] + data[start:pixels] + data[-12:], PICTURE[::-1, ::-1])


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}, {"subsampling": 1}])
def test_jpegs_have_the_levels_of_opencv(mode, options):
    data = saved(Image.fromarray(COLOUR).convert(mode), "JPEG", **options)
    assert_picture(data, cv2.cvtColor(cv2.imdecode(np.frombuffer(data, np.uint8), 1), cv2.COLOR_BGR2GRAY))


QUIRKS = {
    "none": lambda data: data,
    "trailing data": lambda data: data + b"\0\0ftypmp42" + saved(SMOOTH, "JPEG", progressive=True),
    "stray bytes in the header": lambda data: data.replace(b"\xff\xdb", b"\1\2\3\xff\xdb", 1),
    "an unknown JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "a scan header of zeros": lambda data: data.replace(b"\x11\0\x3f\0", b"\x11\0\0\0", 1),
    "padding": lambda data: data[:-2] + bytes(40) + data[-2:],
    "other padding": lambda data: data[:-2] + b"\x55" * 40 + data[-2:],
}


@pytest.mark.parametrize("quirk", QUIRKS)
def test_a_harmless_quirk_is_read_and_hides_no_damage(quirk, capfd):
    data = saved(COLOUR, "JPEG", quality=95)
    assert quirk == "none" or QUIRKS[quirk](data) != data
    assert_picture(QUIRKS[quirk](data), decode(data, "x"))
    half = len(data) // 2
    for damaged in (data[:half] + data[-2:], data[:half] + data[half + 300 :], data[:half] + bytes(600) + data[half:]):
        with pytest.raises(InputError, match="damaged"):
            decode(QUIRKS[quirk](damaged), "x")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("options", [{"restart_marker_blocks": 1}, {"progressive": True}])
@pytest.mark.parametrize(
    "picture", [COLOUR, SMOOTH, 0 * SMOOTH, COLOUR[:17, :17]], ids=["noise", "ramp", "flat", "small"]
)
def test_a_jpeg_may_be_padded_in_many_places(picture, options):
    data = saved(picture, "JPEG", **options)
    start = data.index(b"\xff\xda") + 2
    padded = re.sub(b"(?=\xff[\xd0-\xd7\xd9\xc4])", bytes(20), data[start:])
    assert_picture(data[:start] + padded, decode(data, "x"))


@pytest.mark.parametrize("sampling", ["411", "440"])
def test_rare_chroma_subsampling(sampling):
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")]
    data = cv2.imencode(".jpg", COLOUR, options)[1]
    assert_picture(data.tobytes(), cv2.cvtColor(cv2.imdecode(data, 1), cv2.COLOR_BGR2GRAY))


@pytest.mark.parametrize("filling", [b"\0", b"\x55", b"\xff"])
def test_a_jpeg_whose_end_was_never_written_is_refused(filling):
    data = saved(COLOUR, "JPEG", quality=95, restart_marker_blocks=1)
    for lost in range(100, 1500, 7):
        with pytest.raises(InputError, match="damaged"):
            decode(data[: -lost - 2] + filling * lost + data[-2:], "x")


def test_a_progressive_jpeg_needs_every_scan():
    data = saved(COLOUR, "JPEG", progressive=True)
    ends = [found.start() for found in re.finditer(b"\xff\xc4|\xff\xda", data)]
    assert len(ends) > 10
    for end in ends:
        with pytest.raises(InputError, match="damaged"):
            decode(data[:end] + b"\xff\xd9", "x")


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("a.gif", saved(PICTURE, "GIF"), "GIF"),
        ("a.png", saved(PICTURE, "GIF"), "GIF"),
        ("a.jp2", saved(PICTURE, "JPEG2000"), "JPEG 2000"),
        ("a.HEIC", b"\0\0\0\x18ftypheic", "HEIC"),
        ("a.jpg", b"\0\0\0\x18ftypheic", "HEIC"),
        ("a.avif", b"\0\0\0\x18ftypavif", "AVIF"),
        ("a.dcm", b"II*\0" + bytes(124) + b"DICM", "DICOM"),
        ("a.raw", PICTURE.tobytes(), "raw"),
        ("a.NEF", saved(PICTURE, "TIFF"), "raw"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_listed_and_refused_by_name(name, data, kind):
    assert name[2:].lower() in EXTENSIONS
    with pytest.raises(InputError, match=f"{name}: {kind} images are not read"):
        decode(data, name)


@pytest.mark.parametrize("extension", [".bmp", ".png", ".tif", ".pgm", ".jpg", ".webp"])
@pytest.mark.parametrize("share", [0, 0.005, 0.1, 0.6, 0.9])
@pytest.mark.filterwarnings("error")
def test_cut_files_are_refused_quietly(extension, share, capfd):
    data = cv2.imencode(extension, PICTURE)[1].tobytes()
    with pytest.raises(InputError, match=r"^hand: "):
        decode(data[: int(len(data) * share)], "hand")
    assert capfd.readouterr().err == ""


def test_a_tiff_cut_after_its_header_is_refused(capfd):
    with pytest.raises(InputError, match="cut short"):
        decode(saved(PICTURE, "TIFF")[:-200], "x")
    assert capfd.readouterr().err == ""


@pytest.mark.filterwarnings("error")
def test_pillows_own_limit_does_not_refuse_a_jpeg(monkeypatch):
    data = saved(PICTURE, "JPEG")
    expected = decode(data, "x")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.array_equal(decode(data, "x"), expected)


def test_the_pixel_limit_is_checked_in_the_header():
    bmp, png, jpeg = (bytearray(saved(PICTURE, kind)) for kind in ("BMP", "PNG", "JPEG"))
    struct.pack_into("<ii", bmp, 18, 30000, -30000)
    struct.pack_into(">II", png, 16, 30000, 30000)
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 30000, 30000)
    wide = saved(PICTURE, "TIFF").replace(struct.pack("<HHII", 256, 4, 1, 50), struct.pack("<HHII", 256, 4, 1, 10**8))
    for data in (bmp, png, jpeg, wide, b"P5 30000 30000 255 "):
        with pytest.raises(InputError, match="limit of 250,000,000 pixels"):
            decode(bytes(data), "x")


def test_real_files(real_data):
    grey = decode((real_data / "odd/person_001_db1_L1.tif").read_bytes(), "x")
    assert_picture((real_data / "dorsal/DorsalHandVeins_DB1/person_001_db1_L1.png").read_bytes(), grey)
    deep = decode(next(real_data.glob("odd/*_ir_raw.png")).read_bytes(), "x")
    assert np.median(deep) == pytest.approx(2691 / 257)
