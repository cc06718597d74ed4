"""The names of the files that `--draw` and `--crops` write. Image discovery uses them without importing torch."""

import re

OUTPUT_NAME_PATTERN = re.compile(r"(?P<source>.+)\.(?:boxes|crop(?P<rank>\d{4,}))\.jpg", re.DOTALL)


def get_source_image_name(name: str) -> str | None:
    """Return "b.png" for the name of its visualization or crop, such as "b.png.boxes.jpg", and otherwise None."""
    match = OUTPUT_NAME_PATTERN.fullmatch(name)
    return match["source"] if match else None
