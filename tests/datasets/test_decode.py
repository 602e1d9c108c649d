import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from fastlbp.datasets.decode import decode
from fastlbp.errors import InputError

PICTURE = np.random.default_rng(0).integers(0, 256, (37, 50), np.uint8)


def saved(image, kind, **options):
    stream = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(stream, kind, **options)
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


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_turns(kind, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = np.rot90(PICTURE, turns)
    assert_picture(saved(stored, kind, exif=exif), np.rot90(decode(saved(stored, kind), "x"), -turns))


@pytest.mark.parametrize("extension", [".bmp", ".png", ".tif", ".pgm", ".jpg"])
@pytest.mark.parametrize("share", [0, 0.005, 0.1, 0.6, 0.9])
def test_cut_files_are_refused_quietly(extension, share, capfd):
    data = cv2.imencode(extension, PICTURE)[1].tobytes()
    level = cv2.utils.logging.getLogLevel()
    with pytest.raises(InputError, match=r"^hand: "):
        decode(data[: int(len(data) * share)], "hand")
    assert capfd.readouterr().err == ""
    assert cv2.utils.logging.getLogLevel() == level


def test_a_tiff_cut_after_its_header_is_refused(capfd):
    with pytest.raises(InputError, match="cut short"):
        decode(saved(PICTURE, "TIFF")[:-200], "x")
    assert capfd.readouterr().err == ""


def test_the_pixel_limit_is_checked_in_the_header():
    bmp, png, jpeg = (bytearray(saved(PICTURE, kind)) for kind in ("BMP", "PNG", "JPEG"))
    struct.pack_into("<ii", bmp, 18, 30000, -30000)
    struct.pack_into(">II", png, 16, 30000, 30000)
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 30000, 30000)
    tiff = saved(Image.new("1", (8000, 8000)), "TIFF", compression="group4")
    for data in (bmp, png, jpeg, tiff, b"P5 30000 30000 255 "):
        with pytest.raises(InputError, match="limit of 50,000,000 pixels"):
            decode(bytes(data), "x")


def test_real_files(real_data):
    tiff = decode((real_data / "odd/person_001_db1_L1.tif").read_bytes(), "x")
    assert_picture((real_data / "dorsal/DorsalHandVeins_DB1/person_001_db1_L1.png").read_bytes(), tiff)
    deep = decode(next(real_data.glob("odd/*_ir_raw.png")).read_bytes(), "x")
    assert np.median(deep) == pytest.approx(2691 / 257)
