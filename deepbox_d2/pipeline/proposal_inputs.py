"""Opening input proposal files, and matching their entries to images."""

from collections.abc import Sequence
from pathlib import Path

from ..annotations import read_annotations
from ..errors import InputError
from ..images import read_image_size
from ..proposals.image_matching import MatchRule, check_image_directory
from ..proposals.reader import ProposalFiles
from ..proposals.types import ImageRef, ProposalSet
from .image_discovery import list_directory_images


def open_proposal_inputs(
    sources: Sequence[Path],
    file_format: str | None,
    id_paths: Sequence[Path],
    annotations_path: Path | None,
    image_directory: Path | None,
    record_indices: bool = False,
    match_by: MatchRule | None = None,
) -> tuple[ProposalSet, list[Path]]:
    """Open proposal files as one set.

    Args:
        sources: Proposal files, or directories of them.
        file_format: The format of files that do not identify it.
        id_paths: A list of image ids for each file that does not name its images.
        annotations_path: If set, the proposals are matched to the images of this dataset.
        image_directory: If set and `annotations_path` is not, the proposals are matched to the images below it.
        record_indices: Whether to set each box's index to its position among its image's boxes in the file.
        match_by: Whether ids that can be read both ways are the ids in `annotations_path` or file stems.

    Returns:
        The proposals, and the paths of all files read other than images.
    """
    if annotations_path is not None:
        dataset = read_annotations(annotations_path, image_directory)
        files = ProposalFiles(sources, file_format, id_paths, dataset.listed_order, record_indices, match_by)
        return files.resolve_images(dataset.images, annotations_path), [*files.paths, annotations_path]

    files = ProposalFiles(sources, file_format, id_paths, record_indices=record_indices)
    if image_directory is None:
        return files.select_all_images(), files.paths

    matched_images = files.resolve_images(list_directory_images(image_directory), image_directory).images
    for source_image, image in zip(files.images, matched_images, strict=True):
        check_image_directory(source_image, image_directory / image.file_name, files.source)
    sized_images = [_add_image_size(image, image_directory) for image in matched_images]
    return files.resolve_images(sized_images, image_directory, keep_ids=True), files.paths


def _add_image_size(image: ImageRef, image_directory: Path) -> ImageRef:
    try:
        width, height = read_image_size(image_directory / image.file_name)
    except InputError:  # The runner reports the unreadable image, and still processes the others.
        return image
    return image._replace(width=width, height=height)
