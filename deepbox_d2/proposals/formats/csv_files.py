"""The reader and writer for CSV files with one row per box."""

import csv
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...files import write_atomically
from ..metadata import ProposalMetadata
from ..types import ImageRef, Proposals, ProposalSet, has_normalized_coordinates
from .box_layouts import resolve_layout
from .csv_table import TEXT_PREFIX, BoxRow, Table, read_table
from .field_names import SAM_SCORE_ALIAS
from .raw_proposals import RawProposals, RawProposalSet, build_images_from_names

_IMAGE_COLUMNS = ("image_id", "file_name", "width", "height")
_BOX_COLUMNS = ("x1", "y1", "x2", "y2", "score")
_COLUMNS = (*_IMAGE_COLUMNS, "rank", *_BOX_COLUMNS, "deepbox")
_HEADER_COLUMN_INDEX = _COLUMNS.index("deepbox")
_UNPADDED_INTEGER = re.compile(r" *(0|[1-9][0-9]*)(\.0*)? *")
_ESCAPED_PREFIXES = ("=", "+", "-", "@", TEXT_PREFIX)
_TOTAL_ROW_LABELS = ("total", "totals", "grand total", "sum")


def write_csv(path: Path, proposals: ProposalSet) -> None:
    """Write a CSV file atomically. The first row's "deepbox" cell stores the header as JSON.

    Args:
        path: The destination.
        proposals: The proposals to write. An image without boxes gets one row with empty box cells.
    """
    has_integer_ids = all(isinstance(image.id, int) for image in proposals.images)
    header = {**proposals.info.to_header(), "integer_ids": has_integer_ids}
    has_indices = proposals.has_indices()
    with write_atomically(path) as temporary_path, temporary_path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*_COLUMNS, "index"] if has_indices else _COLUMNS)
        for image_index, (image, image_proposals) in enumerate(proposals):
            rows = _build_image_rows(image, image_proposals, has_indices)
            if image_index == 0:
                rows[0][_HEADER_COLUMN_INDEX] = json.dumps(header)
            try:
                writer.writerows(rows)
            except UnicodeEncodeError:
                raise InputError(
                    f"{path}: cannot store the non-UTF-8 name {str(image)!r}; write .h5 or .json"
                ) from None


def _build_image_rows(image: ImageRef, proposals: Proposals, has_indices: bool) -> list[list[Any]]:
    image_cells = [_escape_formula(str(image.id)), _escape_formula(image.file_name), image.width, image.height]
    if not len(proposals):
        column_count = len(_COLUMNS) + 1 if has_indices else len(_COLUMNS)
        return [image_cells + [""] * (column_count - len(image_cells))]
    cells_per_box = proposals.to_array().astype(str).tolist()
    rows = [[*image_cells, rank, *box_cells, ""] for rank, box_cells in enumerate(cells_per_box, 1)]
    if has_indices:
        for row, index in zip(rows, proposals.get_index_column().tolist(), strict=True):
            row.append(index)
    return rows


def _escape_formula(text: str) -> str:
    """Prepend an apostrophe to text that a spreadsheet would evaluate as a formula, or that looks padded."""
    return TEXT_PREFIX + text if text.startswith(_ESCAPED_PREFIXES) or text != text.strip() else text


def read_csv(path: Path, format: str | None) -> RawProposalSet | RawProposals:
    """Read a CSV file.

    Args:
        path: A UTF-8 file with named columns: four coordinates, and optionally an image id or file name and a score.
        format: One of `FORMATS`, or None. It is ignored if deepbox_d2 wrote the file.

    Returns:
        The proposals, grouped by image, or `RawProposals` if no column identifies the image.
    """
    table = read_table(path)
    metadata = ProposalMetadata.from_common_items([ProposalMetadata.from_header(item, path) for item in table.headers])
    layout = "xyxy" if table.headers else resolve_layout(path, format, _detect_layout(table))
    has_indices = bool(table.headers) and "index" in table.column_names
    if not table.has_image_column:
        return _build_entry([row for rows in table.rows_by_image.values() for row in rows], layout, has_indices)
    _check_no_total_row(table)
    entries = [_build_entry(rows, layout, has_indices) for rows in table.rows_by_image.values()]
    return RawProposalSet(_parse_images(table), entries.__getitem__, metadata)


def _detect_layout(table: Table) -> str:
    """Return the layout that the column names imply. Plain `x` and `y` do not determine a normalized layout."""
    names, layout = table.box_columns
    if layout == "xywh" and SAM_SCORE_ALIAS in table.column_names:
        return "xywh0"
    boxes = np.array([row.numbers[:4] for rows in table.rows_by_image.values() for row in rows])
    is_origin_known = layout != "xywh" or not names[0].endswith("x")
    return f"{layout}-normalized" if is_origin_known and has_normalized_coordinates(boxes) else layout


def _build_entry(rows: list[BoxRow], layout: str, has_indices: bool) -> RawProposals:
    rows = sorted(rows, key=lambda row: row.rank)
    indices = [float(row.index_cell or -1) for row in rows] if has_indices else None
    return RawProposals([row.numbers for row in rows], layout, indices=indices)


def _check_no_total_row(table: Table) -> None:
    if len(table.rows_by_image) < 2:
        return
    cells, rows = next(reversed(table.rows_by_image.items()))
    if table.headers and (cells.file_name or not next(iter(table.rows_by_image)).file_name):
        return  # The row is like the others that `write_csv` wrote.
    label = cells.id or cells.file_name
    if label.lower().rstrip(":") in _TOTAL_ROW_LABELS and len(rows) == 1:
        raise ValueError(f"its last row, {label!r}, contains totals; delete it")


def _parse_images(table: Table) -> list[ImageRef]:
    if any(cells.id for cells in table.rows_by_image):
        images = [ImageRef(cells.id or cells.file_name, cells.file_name) for cells in table.rows_by_image]
    else:
        images = build_images_from_names([cells.file_name for cells in table.rows_by_image])
    if table.headers:
        has_integer_ids = all(header["integer_ids"] for header in table.headers)
    else:
        has_integer_ids = all(_UNPADDED_INTEGER.fullmatch(str(image.id)) for image in images)

    sized_images = []
    for image, cells in zip(images, table.rows_by_image, strict=True):
        image_id = int(str(image.id).partition(".")[0]) if has_integer_ids else image.id
        width, height = float(cells.width or 0), float(cells.height or 0)
        sized_images.append(ImageRef.parse_fields(image_id, image.file_name, width, height))
    return sized_images
