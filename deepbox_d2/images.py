"""Image loading: Pillow decoding and EXIF orientation as in Detectron2, with conversion of every mode to 8-bit RGB."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from .errors import InputError, wrap_parse_errors
from .files import PathLike

MAX_PIXELS = 120_000_000
DEFAULT_MAX_SIZE = 800
# Pillow decodes these only in some builds, or with a plugin.
OPTIONAL_CODEC_SUFFIXES = (".avif", ".heic", ".heif", ".jxl")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".pjp", ".mpo", ".png", ".apng", ".webp", ".gif"),
    *(".tif", ".tiff", ".bmp", ".dib", ".tga", ".pcx", ".qoi", ".jp2", ".j2k", ".jpf", ".jpx"),
    *(".ppm", ".pgm", ".pbm", ".pnm", *OPTIONAL_CODEC_SUFFIXES),
)

_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TRANSPOSED_EXIF_ORIENTATIONS = (5, 6, 7, 8)

_TIFF_WHITE_IS_ZERO = 0
_TIFF_SEPARATE_PLANES = 2
_TIFF_SIGNED_INTEGER = (2,)

_LEVEL_COUNT = 256
_MIN_HIGH_BYTE = 64  # If every high byte is lower, the values have at most 14 bits.
_MAX_UINT16 = 65535
_UINT8_TO_UINT16_FACTOR = 257
_SENSOR_BIT_DEPTHS = (10, 12, 14, 16)
_MIN_RANGE_FRACTION = 0.5  # Values that span less of their bit depth's range are stretched.
_OUTLIER_FRACTION = 1e-4  # This fraction of the lowest and of the highest values, such as hot pixels, is clipped.

_BACKGROUND_LEVELS = (255, 0, 128)  # white, black and gray, in order of preference
_MIN_BACKGROUND_CONTRAST = 48  # in gray levels


@contextmanager
def _open_image(path: PathLike) -> Iterator[ImageFile.ImageFile]:
    # Given a path, Pillow memory-maps an uncompressed TIFF, and uses the wrong row length if it is rotated.
    with wrap_parse_errors(path, "an image"), open(path, "rb") as file:
        try:
            image = Image.open(file)
        except UnidentifiedImageError:
            raise ValueError("its format is unknown or unsupported; save it as JPEG or PNG") from None
        if image.width * image.height > MAX_PIXELS:
            raise InputError(f"{path}: {image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels")
        yield image


def read_image(path: PathLike) -> np.ndarray:
    """Decode an image file, and apply its EXIF orientation.

    Values of more than 8 bits are scaled by the range that they occupy. Transparent pixels are composited over a
    background that contrasts with the visible ones.

    Args:
        path: A file in any format that Pillow reads. Of several frames or pages, the first is read.

    Returns:
        uint8[H, W, 3], RGB.
    """
    with _open_image(path) as source_image:
        image = _decode_to_8_bits(source_image, path)
        transpose_method = _TRANSPOSE_BY_ORIENTATION.get(_get_orientation(source_image))
        if transpose_method is not None:
            image = image.transpose(transpose_method)
        if image.has_transparency_data:
            image = _composite_over_background(image.convert("RGBA"))
        return np.array(image.convert("RGB"))


def read_image_size(path: PathLike, verify: bool = False) -> tuple[int, int]:
    """Read an image's size from its header.

    Args:
        path: An image file.
        verify: Also decode the file, a JPEG at its lowest resolution, and raise `InputError` if it is corrupt.

    Returns:
        The (width, height) of the array that `read_image` returns.
    """
    with _open_image(path) as image:
        width, height = image.size
        if verify:
            image.draft("L", (1, 1))
            image.load()
        return (height, width) if _get_orientation(image) in _TRANSPOSED_EXIF_ORIENTATIONS else (width, height)


def needs_pixel_conversion(path: PathLike) -> bool:
    """Return whether `read_image` scales the values of a file or composites it. False if the file is unreadable."""
    try:
        with _open_image(path) as image:
            if _has_high_depth_gray(image) or _has_high_depth_color(image):
                return True
            return image.has_transparency_data and _has_varying_alpha(image.convert("RGBA"))
    except InputError:
        return False


def _get_orientation(image: Image.Image) -> Any:
    """Return the EXIF orientation that remains to be applied. As in image viewers, invalid EXIF data is ignored."""
    if image.format == "TIFF":  # TIFF decoders apply the orientation, to the size and to the pixels.
        return None
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, TypeError, ValueError, struct.error):
        return None


def _has_high_depth_gray(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _has_high_depth_color(image: ImageFile.ImageFile) -> bool:
    """Return whether an image that is not yet loaded has 16-bit channels, of which Pillow keeps only the high byte."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in _get_tiff_tag(image, ExifTags.Base.BitsPerSample)
    if image.format in ("PNG", "PPM"):
        *_, decoder_arguments = image.tile[0]
        return decoder_arguments in ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", _MAX_UINT16))
    return False


def _decode_to_8_bits(image: ImageFile.ImageFile, path: PathLike) -> Image.Image:
    if _has_high_depth_color(image):
        return _decode_high_depth_color(image, path)
    image.load()
    return _convert_high_depth_gray(image) if _has_high_depth_gray(image) else image


def _get_tiff_tag(image: Image.Image, tag: ExifTags.Base) -> Any:
    """Return the value of a tag, or None if the image lacks it or is not a TIFF."""
    return getattr(image, "tag_v2", {}).get(tag)


def _convert_high_depth_gray(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    is_signed = _get_tiff_tag(image, ExifTags.Base.SampleFormat) == _TIFF_SIGNED_INTEGER
    if image.mode == "I" and not is_signed:  # Pillow stores unsigned 32-bit values as int32.
        values = values.view(np.uint32)
    levels = _scale_to_uint8(values)
    is_inverted = _get_tiff_tag(image, ExifTags.Base.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO
    return Image.fromarray(~levels if is_inverted else levels)


def _decode_high_depth_color(image: Image.Image, path: PathLike) -> Image.Image:
    import cv2  # Slow to import.

    if _get_tiff_tag(image, ExifTags.Base.PlanarConfiguration) == _TIFF_SEPARATE_PLANES:
        # OpenCV misreads these. Pillow reads the high bytes of a compressed one, and misreads the others.
        if image.info["compression"] == "raw" or np.asarray(image.convert("RGB")).max() < _MIN_HIGH_BYTE:
            raise ValueError("its 16-bit channels are in separate planes; save it with interleaved channels, or as PNG")
        return image
    bgra = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if bgra is None:
        raise ValueError("its 16-bit pixel data is truncated or corrupt")
    converted_image = Image.fromarray(_scale_to_uint8(bgra[..., 2::-1]))
    if image.has_transparency_data and bgra.shape[2] == 4:
        converted_image.putalpha(Image.fromarray(_scale_to_uint8(bgra[..., 3])))
    return converted_image


def _scale_to_uint8(values: np.ndarray) -> np.ndarray:
    """Map integer or floating-point values of any shape linearly to uint8. NaN becomes 0."""
    low, high = _select_value_range(values)
    levels = (values.astype(np.float32) - low) * (_LEVEL_COUNT / (high - low))
    return np.nan_to_num(levels, copy=False).clip(0, _LEVEL_COUNT - 1).astype(np.uint8)


def _select_value_range(values: np.ndarray) -> tuple[float, float]:
    """Return the values that map to 0 and to 256. A file does not record how many of its bits a sensor uses."""
    is_float = values.dtype.kind == "f"
    if is_float:
        values = values[np.isfinite(values)]
    if not values.size:
        return 0, _LEVEL_COUNT
    low, high = np.quantile(values, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION], method="nearest").tolist()
    if low == high:
        low, high = values.min().item(), values.max().item()

    if low >= 0 and not is_float:
        if high < _LEVEL_COUNT:
            return 0, _LEVEL_COUNT
        if high <= _MAX_UINT16 and not (values % _UINT8_TO_UINT16_FACTOR).any():
            return 0, _MAX_UINT16 + 1
    sensor_limits = [2**bit_depth for bit_depth in _SENSOR_BIT_DEPTHS]
    for limit in [1, _LEVEL_COUNT, *sensor_limits]:
        if low >= 0 and high <= limit and (low == high or high - low >= _MIN_RANGE_FRACTION * limit):
            return 0, limit
    return low, high if high > low else low + 1


def _has_varying_alpha(image: Image.Image) -> bool:
    min_alpha, max_alpha = image.getchannel("A").getextrema()
    return min_alpha != max_alpha


def _composite_over_background(image: Image.Image) -> Image.Image:
    """Composite an RGBA image over the background that the fewest of its visible pixels resemble."""
    if not _has_varying_alpha(image):  # This includes an unused alpha channel of zeros.
        return image
    alpha = image.getchannel("A")
    pixel_counts = np.array(image.convert("L").histogram(mask=alpha))
    contrasts = np.abs(np.subtract.outer(_BACKGROUND_LEVELS, np.arange(_LEVEL_COUNT)))
    similar_pixel_counts = (contrasts < _MIN_BACKGROUND_CONTRAST) @ pixel_counts
    level = _BACKGROUND_LEVELS[similar_pixel_counts.argmin()]
    background = Image.new("RGB", image.size, (level, level, level))
    background.paste(image, mask=alpha)
    return background


def load_rgb_image(image: PathLike | np.ndarray) -> np.ndarray:
    """Read an image from a path, or validate an image array.

    Args:
        image: A path, or uint8[H, W, 3] in RGB order.

    Returns:
        uint8[H, W, 3], RGB, C-contiguous and writable.
    """
    if not isinstance(image, np.ndarray):
        return read_image(image)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise InputError(f"image must be a path or an RGB array, uint8[H, W, 3]; got {image.dtype}{list(image.shape)}")
    return np.require(image, requirements=["C", "W"])


def downscale_image(image: np.ndarray, max_size: int) -> np.ndarray:
    """Limit an image's longer side, preserving the aspect ratio.

    Args:
        image: uint8[H, W, 3].
        max_size: The maximum length of the longer side, in pixels.

    Returns:
        uint8[H', W', 3]; `image` itself if it is within the limit.
    """
    height, width = image.shape[:2]
    scale = max_size / max(height, width)
    if scale >= 1:
        return image
    new_size = max(1, round(width * scale)), max(1, round(height * scale))
    return np.array(Image.fromarray(image).resize(new_size, Image.Resampling.BILINEAR, reducing_gap=2))
