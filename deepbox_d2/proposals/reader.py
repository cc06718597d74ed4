"""Opening files and directories of proposals in any format, and associating their boxes with images."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import InputError, find_duplicates, format_truncated_list, wrap_parse_errors
from ..files import PathLike, list_files_recursively
from .formats.box_layouts import FORMATS
from .formats.matlab_proposals import parse_mat_image_name, read_mat_ids
from .formats.raw_proposals import RawProposals, RawProposalSet
from .formats.registry import READERS, SINGLE_IMAGE_SUFFIXES, read_proposal_file
from .image_matching import MatchRule, check_unique_ids, match_images, read_id_list
from .metadata import ProposalMetadata
from .types import NO_PROPOSALS, ImageRef, Proposals, ProposalSet

logger = logging.getLogger(__name__)

Paths = PathLike | Sequence[PathLike]
READER_REVISION = 2  # Increment it if the same files give other proposals, to invalidate cached conversions.
_SAM_TABLE_FILE_NAME = "metadata.csv"  # Segment Anything writes one to each image's directory.
_DEEPBOX_DEMO_FILE_NAME = "demo_boxes.mat"  # Published with the paper, for the images im0, im1, ...


class ProposalFiles:
    """The opened files of one set of proposals, before their images are matched to a dataset.

    Args:
        sources: One or more files or directories.
        format: One of `FORMATS`, for files that do not identify their box layout.
        ids: One image id list for each file that identifies its images only by position, in the order of `sources`.
        image_order: The images of such a file if there is no id list for it.
        record_indices: Set `Proposals.indices` to each box's position in the file, before sorting by score.
        match_by: Whether ids that can be read both ways are dataset ids or file stems. See `match_images`.

    Attributes:
        source: The name of the set in error messages.
        paths: Every file that is read, including the id lists.
        images: The images as the files name them.
        info: The metadata items that are equal in all files.
    """

    def __init__(
        self,
        sources: Paths,
        format: str | None = None,
        ids: Paths = (),
        image_order: Sequence[ImageRef] | None = None,
        record_indices: bool = False,
        match_by: MatchRule | None = None,
    ) -> None:
        if format and format not in FORMATS:
            raise InputError(f"Unknown proposal format {format!r}; the formats are {', '.join(FORMATS)}")
        self._record_indices = record_indices
        source_paths = to_path_list(sources)
        id_paths = to_path_list(ids)
        self.source = " + ".join(map(str, source_paths))
        if duplicate_paths := find_duplicates(map(os.path.realpath, source_paths)):
            raise InputError(f"{self.source}: {format_truncated_list(duplicate_paths)} is listed more than once")

        # A part is one file, or one directory of single-image files.
        parts: list[tuple[Path, RawProposalSet]] = []
        self.paths: list[Path] = []
        for source_path in source_paths:
            file_paths = list_source_files(source_path)
            self.paths += file_paths
            parts += _open_source(source_path, file_paths, format or None)
        self.paths += id_paths

        self.images: list[ImageRef] = []
        self._part_indices: list[tuple[RawProposalSet, int]] = []  # Per image: its part, and its index in that part.
        positional_part_count = sum(None in part.images for _, part in parts)
        if 0 < positional_part_count < len(id_paths):
            raise InputError(
                f"{self.source}: got {len(id_paths)} id lists for {positional_part_count} file(s) without image ids; "
                "pass a list only for each such file"
            )
        unused_id_paths = iter(id_paths)
        for part_path, part in parts:
            images = [image for image in part.images if image is not None]
            if len(images) < len(part.images):
                id_path = next(unused_id_paths, None)
                images = _resolve_positional_images(part_path, len(part.images), id_path, image_order)
            self.images += images
            self._part_indices += [(part, index) for index in range(len(images))]
        check_unique_ids(self.images, self.source)
        self.info = ProposalMetadata.from_common_items([part.metadata for _, part in parts])
        format_rules = {part.match_by for _, part in parts}
        self._match_by = match_by or (format_rules.pop() if len(format_rules) == 1 else None)

    def select_all_images(self) -> ProposalSet:
        """Return the proposals of every image, with the images as the files name them."""
        return self._build_proposal_set(self.images, range(len(self.images)))

    def select_images(self, images: Sequence[ImageRef], allow_missing: bool = False) -> ProposalSet:
        """Select the proposals of a dataset's images.

        Args:
            images: The images to look up.
            allow_missing: Log a warning instead of raising `InputError` if some, but not all, of `images` are missing
                from the files. A missing image has no boxes.

        Returns:
            A set with one entry for each of `images`, in the same order.
        """
        source_indices = match_images(self.images, images, self.source, self._match_by)
        missing_images = [image for image, index in zip(images, source_indices, strict=True) if index is None]
        if missing_images:
            message = (
                f"{self.source}: has no proposals for {len(missing_images)} of {len(images)} images: "
                f"{format_truncated_list(missing_images)}"
            )
            if not allow_missing or len(missing_images) == len(images):
                examples = format_truncated_list(self.images, 3) or "(none)"
                raise InputError(f"{message}. It names images such as {examples}.")
            logger.warning("%s. They count as images without boxes.", message)
        return self._build_proposal_set(images, source_indices)

    def resolve_images(self, images: Sequence[ImageRef], location: object, keep_ids: bool = False) -> ProposalSet:
        """Replace every image that the files name with its match in `images`, or raise `InputError` if it has none.

        Args:
            images: The available images.
            location: The directory or annotation file that `images` came from, for the error message.
            keep_ids: Keep the ids from the proposal files instead of those of `images`.

        Returns:
            A set with one entry for each of `self.images`, in the same order.
        """
        source_indices = match_images(self.images, images, self.source, self._match_by)
        match_by_index = dict(zip(source_indices, images, strict=True))
        missing_images = [image for index, image in enumerate(self.images) if index not in match_by_index]
        if missing_images:
            raise InputError(
                f"{self.source}: {len(missing_images)} of its images are not in {location}: "
                f"{format_truncated_list(missing_images)}. If these are a dataset's ids, pass its --annotations."
            )
        resolved_images = []
        for index, source_image in enumerate(self.images):
            image = match_by_index[index]
            resolved_images.append(image._replace(id=source_image.id) if keep_ids else image)
        return self._build_proposal_set(resolved_images, range(len(resolved_images)))

    def _build_proposal_set(self, images: Sequence[ImageRef], source_indices: Sequence[int | None]) -> ProposalSet:
        return ProposalSet(images, partial(self._read_proposals, images, source_indices), self.source, self.info)

    def _read_proposals(
        self, images: Sequence[ImageRef], source_indices: Sequence[int | None], index: int
    ) -> Proposals:
        source_index = source_indices[index]
        if source_index is None:
            return NO_PROPOSALS
        try:
            return self._parse_proposals(source_index, images[index])
        except (ValueError, TypeError) as error:  # NumPy raises these for ragged or non-numeric file content.
            raise InputError(str(error)) from error

    def _parse_proposals(self, source_index: int, target_image: ImageRef) -> Proposals:
        source_image = self.images[source_index]
        part, index_in_part = self._part_indices[source_index]
        content = part.read_entry(index_in_part)
        if isinstance(content, Proposals):
            # A native store's boxes need a bounds check only if it lacks the image size and the target has it.
            if source_image.width or not target_image.width:
                return replace(content, indices=np.arange(len(content))) if self._record_indices else content
            content = RawProposals(content.boxes, "xyxy", content.scores, indices=content.indices)
        return content.to_proposals(target_image if target_image.width else source_image, self._record_indices)


def to_path_list(paths: Paths) -> list[Path]:
    """Convert one path, or a sequence of paths, to a list of `Path`."""
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def list_source_files(source: Path) -> list[Path]:
    """List the proposal files of a source.

    Args:
        source: A file, or a directory to search recursively.

    Returns:
        The sorted paths of all files with an extension in `READERS`.
    """
    if not source.exists():
        raise InputError(f"{source}: no such file or directory")
    if not source.is_dir():
        return [source]
    paths = list_files_recursively(source, tuple(READERS))
    if not paths:
        raise InputError(f"{source}: contains no proposal files ({', '.join(READERS)})")
    return paths


def _open_source(source: Path, file_paths: list[Path], format: str | None) -> list[tuple[Path, RawProposalSet]]:
    is_directory = source.is_dir()
    lazy_paths = []
    content_by_path = {}
    for path in file_paths:
        if is_directory and path.suffix.lower() in SINGLE_IMAGE_SUFFIXES:
            lazy_paths.append(path)
        else:
            content_by_path[path] = read_proposal_file(path, format)

    parts = [(source, _open_single_image_files(source, lazy_paths, format))] if lazy_paths else []
    single_image_suffixes = {path.suffix for path, item in content_by_path.items() if isinstance(item, RawProposals)}
    for path, content in content_by_path.items():
        if isinstance(content, RawProposalSet) and not content.images and path.suffix in single_image_suffixes:
            content = RawProposals([], "xyxy")  # Among single-image files, an empty list is an image without boxes.
        if isinstance(content, RawProposals):
            image_name = _get_image_name(path, source if is_directory else path.parent)
            content = RawProposalSet.from_entries([image_name], [content])
        parts.append((path, content))
    return parts


def _open_single_image_files(directory: Path, file_paths: list[Path], format: str | None) -> RawProposalSet:
    read_entry = partial(_read_single_image_file, file_paths, format)
    read_entry(0)  # Report a missing `format` when the source is opened, not at the first access.
    return RawProposalSet([ImageRef(_get_image_name(path, directory)) for path in file_paths], read_entry)


def _read_single_image_file(file_paths: list[Path], format: str | None, index: int) -> RawProposals:
    content = read_proposal_file(file_paths[index], format)
    if not isinstance(content, RawProposals):
        raise InputError(
            f"{file_paths[index]}: contains several images, but is in a directory of single-image files; "
            "pass it as a separate source"
        )
    return content


def _get_image_name(path: Path, directory: Path) -> str:
    """Return the name of the image that a single-image file below `directory` belongs to."""
    relative_path = path.relative_to(directory)
    if path.suffix.lower() == ".mat":
        return parse_mat_image_name(relative_path)
    if path.name == _SAM_TABLE_FILE_NAME:
        return "/".join(relative_path.parts[:-1]) or path.resolve().parent.name
    return "/".join([*relative_path.parts[:-1], relative_path.stem])


def _resolve_positional_images(
    path: Path, image_count: int, id_path: Path | None, image_order: Sequence[ImageRef] | None
) -> list[ImageRef]:
    """Return the images of a file that identifies them only by position."""
    if id_path is not None:
        with wrap_parse_errors(id_path, "image ids"):
            image_ids = read_mat_ids(id_path) if id_path.suffix.lower() == ".mat" else read_id_list(id_path)
        images = [ImageRef(image_id) for image_id in image_ids]
    elif path.name == _DEEPBOX_DEMO_FILE_NAME:
        images = [ImageRef(f"im{index}") for index in range(image_count)]
    elif image_order is not None:
        images = list(image_order)
    else:
        raise InputError(
            f"{path}: does not name its {image_count} images. List them in order, one per line "
            "(--ids, or DATASETS.PROPOSAL_IDS_TRAIN and _TEST)."
        )
    if len(images) != image_count:
        raise InputError(
            f"{path}: has boxes for {image_count} images, but {id_path or 'the split'} lists {len(images)}"
        )
    return images
