"""The names that other programs give to CSV columns, JSON keys and variables.

Names are compared in lower case, without punctuation and spaces. Each tuple of aliases is in order of precedence.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

IMAGE_ID_ALIASES = ("imageid", "imgid")
FILE_NAME_ALIASES = ("filename", "imagename", "imagefile", "imagepath", "filepath", "image", "img", "file", "path")
BOX_ARRAY_ALIASES = ("boxes", "bboxes", "predboxes", "proposalboxes", "proposals")
IMAGE_LIST_ALIASES = (
    *("ids", "indexes", "imageids", "imgids", "images", "imagenames", "filenames"),
    *("imagefiles", "imagepaths", "filepaths", "files", "paths"),
    *IMAGE_ID_ALIASES,
    "filename",
)
SAM_SCORE_ALIAS = "predictediou"
_SCORE_ALIASES = ("objectnesslogits", "score", "scores", "confidence", "conf", "confs", SAM_SCORE_ALIAS)
_SCORE_PATTERN = re.compile("score|confidence|prob(?!l|e)|objectness|logit")
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
# Fields that are known not to identify an image.
_BOX_ATTRIBUTE_ALIASES = ("class", "classid", "classname", "label", "category", "categoryid", "area", "rank")

_BOX_PREFIXES = ("bbox", "box", "bb", "")
_CORNER_ALIASES = (
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("left", "top", "right", "bottom"),
)
_CENTER_ALIASES = (("cx", "cy"), ("xc", "yc"), ("xcenter", "ycenter"), ("centerx", "centery"))
_SIZE_ALIASES = (("w", "h"), ("width", "height"))
_TOP_LEFT_ALIASES = (*(aliases[:2] for aliases in _CORNER_ALIASES), ("x", "y"))
_LAYOUT_BY_BOX_ALIASES = {
    **dict.fromkeys(_CORNER_ALIASES, "xyxy"),
    **{(*center, *size): "cxcywh" for center in _CENTER_ALIASES for size in _SIZE_ALIASES},
    **{(*corner, *size): "xywh" for corner in _TOP_LEFT_ALIASES for size in _SIZE_ALIASES},
}


class BoxColumns(NamedTuple):
    """The normalized names of a table's four coordinate columns, and the key of `LAYOUTS` that they imply."""

    names: tuple[str, ...]
    layout: str


def normalize_field_name(name: object) -> str:
    """Return `name` in lower case, with only its letters and digits."""
    return _NON_ALPHANUMERIC.sub("", str(name)).lower()


def find_field(names: Iterable[Any], aliases: Sequence[str]) -> Any:
    """Look up a field by its aliases.

    Args:
        names: The field names in a file.
        aliases: Normalized names, in order of precedence.

    Returns:
        The element of `names` that matches the earliest alias, or None.
    """
    name_by_alias = {normalize_field_name(name): name for name in names}
    return next((name_by_alias[alias] for alias in aliases if alias in name_by_alias), None)


def find_score_field(names: Iterable[Any]) -> Any:
    """Look up the score field, and raise `ValueError` if several fields are equally likely to be it.

    Args:
        names: The field names in a file.

    Returns:
        An element of `names`, or None if the file has no scores.
    """
    names = list(names)
    if (name := find_field(names, _SCORE_ALIASES)) is not None:
        return name
    candidates = [name for name in names if _SCORE_PATTERN.search(normalize_field_name(name))]
    if len(candidates) > 1:
        raise ValueError(f"each of {', '.join(candidates)} may be the score; rename one of them to `score`")
    return candidates[0] if candidates else None


def find_box_columns(names: Sequence[str]) -> BoxColumns | None:
    """Look up the coordinate columns of a table.

    Args:
        names: The normalized column names.

    Returns:
        The columns, or None if `names` has no complete set of them.
    """
    for prefix in _BOX_PREFIXES:
        for aliases, layout in _LAYOUT_BY_BOX_ALIASES.items():
            box_names = tuple(prefix + alias for alias in aliases)
            if all(name in names for name in box_names):
                return BoxColumns(box_names, layout)
    return None


def check_single_image_fields(names: Sequence[str], box_names: Sequence[str]) -> None:
    """Raise `ValueError` if a file without an image field has an unknown field, which may identify several images.

    Args:
        names: The field names in the file.
        box_names: The elements of `names` that contain coordinates.
    """
    if find_field(names, [SAM_SCORE_ALIAS]):
        return
    known_names = ["", *box_names, find_score_field(names)]
    unknown_names = [
        name for name in names if name not in known_names and normalize_field_name(name) not in _BOX_ATTRIBUTE_ALIASES
    ]
    if unknown_names:
        raise ValueError(
            f"it has no image_id or file_name field. If one of {', '.join(unknown_names)} identifies the image, "
            "rename it to image_id; if the file contains a single image, remove these fields"
        )
