"""Parsing a CSV file of boxes, as programs and spreadsheets save it, into the rows of each image."""

import csv
import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from ...errors import InputError, find_duplicates
from ..image_matching import strip_image_suffix
from .field_names import (
    FILE_NAME_ALIASES,
    IMAGE_ID_ALIASES,
    BoxColumns,
    check_single_image_fields,
    find_box_columns,
    find_field,
    find_score_field,
    normalize_field_name,
)

TEXT_PREFIX = "'"  # Spreadsheets use it to mark a cell as text.
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE_NUMBER = 100
_ROTATION_ALIASES = ("x3", "angle", "rotation")
_WIDTH_ALIASES = ("imagewidth", "imgwidth", "width")
_HEIGHT_ALIASES = ("imageheight", "imgheight", "height")
_BOX_SIZE_TOLERANCE_PIXELS = 1
_COMMA_GROUPED_INTEGER = re.compile(r" *-?[1-9]\d{0,2},\d{3} *")


class ImageCells(NamedTuple):
    """The cells that describe an image. A missing column gives ""."""

    id: str
    file_name: str
    width: str
    height: str


class BoxRow(NamedTuple):
    """The cells that describe a box. `numbers` has the four coordinates, and the score if there is a column for it."""

    line_number: int
    rank: float
    numbers: list[float]
    index_cell: str


@dataclass
class Table:
    """The content of a CSV file.

    Attributes:
        column_names: The normalized names.
        box_columns: The coordinate columns.
        has_image_column: Whether a column identifies the image. If not, all rows belong to one image.
        rows_by_image: The rows of each image, in the order of the file.
        headers: The JSON values in the "deepbox" column. Concatenated files have several.
    """

    column_names: list[str]
    box_columns: BoxColumns
    has_image_column: bool
    rows_by_image: dict[ImageCells, list[BoxRow]] = field(default_factory=dict)
    headers: list[dict[str, Any]] = field(default_factory=list)


class _ColumnRow(NamedTuple):
    line_number: int
    delimiter: str
    is_padded: bool  # whether a space follows the delimiter
    names: list[str]
    box_columns: BoxColumns


class _NumberParser:
    """Parses numbers with a decimal point or a decimal comma, and detects commas that may group thousands."""

    def __init__(self) -> None:
        self._has_point = False
        self._has_decimal_comma = False
        self._first_comma_cell: str | None = None

    def parse_cells(self, cells: list[str]) -> list[float]:
        text = "".join(cells)
        self._has_point |= "." in text
        if "," not in text:
            return [float(cell) for cell in cells]
        comma_cells = [cell for cell in cells if "," in cell]
        for cell in comma_cells:
            if cell.count(",") + cell.count(".") > 1:
                raise ValueError(f"{cell!r} has a thousands separator; save the numbers without one")
        self._first_comma_cell = self._first_comma_cell or comma_cells[0]
        self._has_decimal_comma |= not all(map(_COMMA_GROUPED_INTEGER.fullmatch, comma_cells))
        return [float(cell.replace(",", ".")) for cell in cells]

    def check_separators(self) -> None:
        if self._first_comma_cell and (self._has_point or not self._has_decimal_comma):
            raise ValueError(
                f"the comma in {self._first_comma_cell!r} may be a decimal or a thousands separator; "
                "save the numbers with one decimal separator and no thousands separator"
            )


def read_table(path: Path) -> Table:
    """Parse a CSV file, or raise `ValueError`.

    Args:
        path: A UTF-8 file. Lines above the column names are skipped, and that line determines the delimiter.

    Returns:
        The table.
    """
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            return _read_rows(path, file, _find_column_row(file))
    except UnicodeDecodeError:
        raise InputError(f'{path}: is not UTF-8 text; save it as "CSV UTF-8"') from None


def _find_column_row(file: IO[str]) -> _ColumnRow:
    """Advance `file` past the first line that names the coordinate columns."""
    for line_number, line in enumerate(islice(file, _MAX_HEADER_LINE_NUMBER), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = [normalize_field_name(cell) for cell in cells]
            if box_columns := find_box_columns(names):
                return _ColumnRow(line_number, delimiter, f"{delimiter} " in line, names, box_columns)
    raise ValueError("no line names the coordinate columns, such as x1, y1, x2, y2 or x, y, width, height")


def _select_columns(names: list[str], box_names: tuple[str, ...]) -> tuple[list[str | None], list[str]]:
    """Return the names of the columns of `ImageCells`, with None for a missing one, and of `BoxRow.numbers`."""
    if rotation_name := find_field(names, _ROTATION_ALIASES):
        raise ValueError(f"its column {rotation_name} describes rotated boxes, which are not supported")
    other_names = [name for name in names if name not in box_names]
    image_aliases = (IMAGE_ID_ALIASES, FILE_NAME_ALIASES, _WIDTH_ALIASES, _HEIGHT_ALIASES)
    image_names = [find_field(other_names, aliases) for aliases in image_aliases]
    if not all(image_names[2:]):  # A width without a height is not an image size.
        image_names[2:] = None, None
    score_name = find_score_field(other_names)
    number_names = [*box_names, score_name] if score_name else list(box_names)
    for name in find_duplicates(names):
        if name in (*image_names, *number_names):
            raise ValueError(f"it has several columns named {name}")
    return image_names, number_names


def _read_rows(path: Path, file: IO[str], column_row: _ColumnRow) -> Table:
    names = column_row.names
    image_names, number_names = _select_columns(names, column_row.box_columns.names)
    table = Table(names, column_row.box_columns, has_image_column=any(image_names[:2]))
    if not table.has_image_column:
        check_single_image_fields(names, column_row.box_columns.names)

    # Each row is padded with one empty cell, which stands for every missing column.
    index_by_name: dict[str | None, int] = defaultdict(lambda: -1, {name: index for index, name in enumerate(names)})
    image_indices = [index_by_name[name] for name in image_names]
    number_indices = [index_by_name[name] for name in number_names]
    # An unquoted decimal comma shifts the following cells. Unless a number is last, the surplus cell can be empty.
    allows_empty_surplus = names[-1] in number_names
    number_parser = _NumberParser()
    rows_by_cells: dict[tuple[str, ...], list[BoxRow]] = {}  # Avoids cleaning the same cells for every box.

    reader = csv.reader(file, delimiter=column_row.delimiter, skipinitialspace=column_row.is_padded)
    for cells in reader:
        if not "".join(cells).strip():
            continue
        line_number = column_row.line_number + reader.line_num
        try:
            if len(cells) > len(names) and (not allows_empty_surplus or "".join(cells[len(names) :]).strip()):
                raise ValueError("the row has more cells than there are columns")
            if len(cells) == 1:
                raise ValueError(f"the row has a single cell, {cells[0]!r}")
            cells += [""] * (len(names) + 1 - len(cells))
            number_cells = [cells[index] for index in number_indices]
            rows = []
            if "".join(number_cells).strip():
                rank, *numbers = number_parser.parse_cells([cells[index_by_name["rank"]].strip() or "0", *number_cells])
                rows.append(BoxRow(line_number, rank, numbers, cells[index_by_name["index"]].strip()))
            if header_cell := cells[index_by_name["deepbox"]].strip():
                table.headers.append(_parse_header_cell(header_cell))
            image_cells = tuple(cells[index] for index in image_indices)
            if image_cells not in rows_by_cells:
                image_key = _clean_image_cells(ImageCells(*image_cells), table.has_image_column)
                rows_by_cells[image_cells] = table.rows_by_image.setdefault(image_key, [])
            rows_by_cells[image_cells] += rows
        except ValueError as error:
            if [normalize_field_name(cell) for cell in cells[: len(names)]] == names:
                continue  # Concatenated files repeat the column names.
            raise InputError(f"{path}, line {line_number}: {error}") from None
    number_parser.check_separators()
    if not table.headers and _has_box_size_columns(table):
        _discard_sizes(table)
    return table


def _has_box_size_columns(table: Table) -> bool:
    """Return whether the columns `width` and `height` equal x2 - x1 and y2 - y1 in every row."""
    for cells, rows in table.rows_by_image.items():
        if not rows:
            continue
        if not (cells.width and cells.height):
            return False
        width, height = (float(cell.replace(",", ".")) for cell in (cells.width, cells.height))
        for x1, y1, x2, y2, *_ in (row.numbers for row in rows):
            if max(abs(x2 - x1 - width), abs(y2 - y1 - height)) > _BOX_SIZE_TOLERANCE_PIXELS:
                return False
    return table.box_columns.layout == "xyxy" and any(table.rows_by_image.values())


def _discard_sizes(table: Table) -> None:
    rows_by_image: dict[ImageCells, list[BoxRow]] = {}
    for cells, rows in table.rows_by_image.items():
        rows_by_image.setdefault(cells._replace(width="", height=""), []).extend(rows)
    table.rows_by_image = {
        cells: sorted(rows, key=lambda row: row.line_number) for cells, rows in rows_by_image.items()
    }


def _parse_header_cell(cell: str) -> dict[str, Any]:
    with suppress(json.JSONDecodeError):
        if isinstance(header := json.loads(cell), dict):
            return header
    raise ValueError(f"the column deepbox must be empty or contain a JSON object; got {cell!r}")


def _clean_image_cells(cells: ImageCells, has_image_column: bool) -> ImageCells:
    """Remove `TEXT_PREFIX` and padding. Whitespace that the id and the file name share is part of the name."""
    if has_image_column and not (cells.id + cells.file_name).strip():
        raise ValueError("the row has no image id or file name")
    is_verbatim = strip_image_suffix(cells.file_name) == cells.id
    image_id, file_name = (
        cell.removeprefix(TEXT_PREFIX) if is_verbatim or cell.startswith(TEXT_PREFIX) else cell.strip()
        for cell in (cells.id, cells.file_name)
    )
    return ImageCells(image_id, file_name, cells.width.strip(), cells.height.strip())
