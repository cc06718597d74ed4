import struct

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from deepbox_d2 import InputError
from deepbox_d2.images import read_image, read_image_size

IMAGE = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_applies_exif_orientation_like_detectron2(tmp_path, suffix, orientation):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(IMAGE).save(path, exif=create_exif(orientation))
    image = read_image(path)
    assert image.shape[:2] == ((30, 20) if orientation > 4 else (20, 30))
    assert read_image_size(path) == image.shape[1::-1]
    if suffix != "tif":
        detection_utils = pytest.importorskip("detectron2.data.detection_utils")
        np.testing.assert_array_equal(image, detection_utils.read_image(str(path), "RGB"))


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "a.png"), ("P", "a.gif"), ("RGBA", "a.PNG"), ("LA", "é 猫.png"), ("CMYK", "a.tif")]
)
def test_read_image_converts_every_mode_to_rgb(tmp_path, mode, name):
    gray_image = Image.fromarray(IMAGE[..., 0])
    gray_image.convert(mode).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), np.array(gray_image.convert("RGB")))


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_read_image_scales_16_bit_grayscale(tmp_path, suffix):
    Image.fromarray(IMAGE[..., 0].astype(np.uint16) * 257).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}")[..., 1], IMAGE[..., 0])


def test_read_image_names_truncated_file(tmp_path):
    path = tmp_path / "short.jpg"
    Image.fromarray(IMAGE).resize((300, 200)).save(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="short.jpg.*truncated"):
        read_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_read_image_rejects_oversized_image_from_header(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 12000 12000 255 ")
    with pytest.raises(InputError, match="12000×12000 is over the limit"):
        read_image(tmp_path / "huge.ppm")


def create_gradient(max_value=255):
    """Return uint16[64, 64] with every value from 0 to `max_value`."""
    return np.resize(np.arange(max_value + 1, dtype=np.uint16), (64, 64))


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("scale", [1, 4, 16, 64, 256])
def test_read_image_scales_grayscale_by_used_bit_depth(tmp_path, suffix, scale):
    Image.fromarray(create_gradient() * scale).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}")[..., 0], create_gradient())


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
@pytest.mark.parametrize("scale", [4, 16, 257])
def test_read_image_scales_color_by_used_bit_depth(tmp_path, suffix, scale):
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), IMAGE[..., ::-1].astype(np.uint16) * scale)
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}"), IMAGE)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        ("u2", 1, 30_000),
        ("u2", 4, 7000),
        ("i4", 16, -1024),
        ("i4", 2**20, 0),
        ("f4", 1 / 255, 0),
        ("f4", 1, 0),
        ("f4", 0.1, 273.15),
    ],
)
def test_read_image_scales_offset_signed_and_floating_point_values(tmp_path, dtype, scale, offset):
    Image.fromarray((create_gradient().astype(float) * scale + offset).astype(dtype)).save(tmp_path / "a.tif")
    np.testing.assert_allclose(read_image(tmp_path / "a.tif")[..., 0].astype(int), create_gradient(), atol=1)


@pytest.mark.parametrize(("dtype", "outlier"), [("u2", 65535), ("f4", np.nan), ("f4", np.inf)])
def test_read_image_ignores_outlier_when_scaling(tmp_path, dtype, outlier):
    expected = np.tile(create_gradient(), (2, 2))
    values = (expected * 4).astype(dtype)
    values[0, 0] = outlier
    Image.fromarray(values).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif")[1:, :, 0], expected[1:])


@pytest.mark.parametrize(
    ("values", "photometric"),
    [
        (create_gradient().astype("u4") * 2**24, "minisblack"),
        (create_gradient().astype("i2") - 100, "minisblack"),
        (~(create_gradient() * 257), "miniswhite"),
    ],
)
def test_read_image_applies_tiff_sample_format_and_polarity(tmp_path, values, photometric):
    tifffile.imwrite(tmp_path / "a.tif", values, photometric=photometric)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif")[..., 0].astype(int), create_gradient(), atol=1)


def test_read_image_reads_or_rejects_planar_16_bit_tiff(tmp_path):
    def write_and_read(scale, compression):
        planes = IMAGE.transpose(2, 0, 1).astype(np.uint16) * scale
        tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate", compression=compression)
        return read_image(path)

    path = tmp_path / "a.tif"
    np.testing.assert_array_equal(write_and_read(257, "zlib"), IMAGE)
    for scale, compression in ((257, None), (4, "zlib")):
        with pytest.raises(InputError, match="a.tif.*separate planes"):
            write_and_read(scale, compression)


def test_read_image_does_not_brighten_dark_16_bit_copy_of_8_bit_image(tmp_path):
    Image.fromarray(create_gradient(40) * 257).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png")[..., 0], create_gradient(40))


@pytest.mark.parametrize("name", ["RGBA.png", "RGBA.tif", "RGBA.webp", "LA.png", "P.png", "RGBA.gif", "16-bit.png"])
@pytest.mark.parametrize("levels", [[0], [255], [128], [0, 255]])
def test_read_image_shows_objects_that_differ_from_background_only_in_alpha(tmp_path, name, levels):
    rgba = np.zeros((20, 40, 4), np.uint8)
    rgba[:, :20, :3], rgba[:, 20:, :3] = levels[0], levels[-1]
    rgba[5:15, 5:35, 3] = 255
    mode, path = name.split(".")[0], tmp_path / name
    if mode == "16-bit":
        cv2.imwrite(str(path), rgba.astype(np.uint16) * 257)
    else:
        Image.fromarray(rgba).convert(mode).save(path, lossless=True)
    image = read_image(path).astype(int)
    for x, level in ((10, levels[0]), (30, levels[-1])):
        assert (image[10, x] == level).all()
        assert (abs(image[0, x] - level) > 100).all()


def test_read_image_hides_transparent_pixels_unless_alpha_is_unused(tmp_path):
    rgba = np.dstack([IMAGE, np.zeros(IMAGE.shape[:2], np.uint8)])
    Image.fromarray(rgba).save(tmp_path / "unused.png")
    np.testing.assert_array_equal(read_image(tmp_path / "unused.png"), IMAGE)
    rgba[:10, :, 3] = 255
    Image.fromarray(rgba).save(tmp_path / "cutout.png")
    image = read_image(tmp_path / "cutout.png")
    np.testing.assert_array_equal(image[:10], IMAGE[:10])
    assert len(np.unique(image[10:])) == 1


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("table", [b"no table here", b"II*\0", b"MM\0*\xff\xff\xff\xff"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_read_image_ignores_invalid_exif(tmp_path, suffix, table):
    Image.fromarray(IMAGE).save(tmp_path / f"clean.{suffix}")
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(IMAGE).save(path, exif=b"Exif\0\0" + table, dpi=(72, 72))
    np.testing.assert_array_equal(read_image(path), read_image(tmp_path / f"clean.{suffix}"))
    assert read_image_size(path) == (30, 20)


def test_read_image_applies_orientation_beside_exif_tag_of_wrong_type(tmp_path):
    orientation_entry = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)
    text_resolution_entry = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")
    table = b"II*\0" + struct.pack("<IH", 8, 2) + orientation_entry + text_resolution_entry + bytes(4)
    Image.fromarray(IMAGE).save(tmp_path / "a.jpg", exif=b"Exif\0\0" + table, dpi=(72, 72))
    assert read_image(tmp_path / "a.jpg").shape == (30, 20, 3)


@pytest.mark.parametrize("suffix", ["tif", "png"])
@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "I;16"])
def test_read_image_rotates_every_mode(tmp_path, suffix, mode):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(IMAGE[..., 0]).convert(mode).save(path, exif=create_exif(6))
    np.testing.assert_array_equal(read_image(path)[..., 0], np.rot90(IMAGE[..., 0], -1))
    assert read_image_size(path) == (20, 30)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_read_image_names_truncated_16_bit_color_file(tmp_path, suffix):
    path = tmp_path / f"short.{suffix}"
    cv2.imwrite(str(path), IMAGE.astype(np.uint16) * 257)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match=f"short.{suffix}: cannot be read"):
        read_image(path)


@pytest.mark.parametrize("value", [np.uint16(512), np.uint16(32768), np.float32(0.5)], ids=str)
def test_read_image_keeps_level_of_constant_high_depth_image(tmp_path, value):
    Image.fromarray(np.full((4, 4), value)).save(tmp_path / "a.tif")
    assert (read_image(tmp_path / "a.tif") == 128).all()
