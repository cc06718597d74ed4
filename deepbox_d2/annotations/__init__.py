"""Ground truth from COCO JSON, PASCAL VOC and YOLO, read without Detectron2."""

from pathlib import Path

from ..errors import InputError
from ..files import PathLike, list_files_recursively
from .coco import read_coco
from .types import Annotations, GroundTruth
from .voc import read_voc, read_voc_files
from .yolo import read_yolo_data_file, read_yolo_directory

__all__ = ["Annotations", "GroundTruth", "read_annotations", "read_coco", "read_voc"]


def read_annotations(path: PathLike, image_root: PathLike | None = None) -> Annotations:
    """Read annotations in the format that the file extension, or a directory's content, indicates.

    Args:
        path: A COCO JSON file, a VOC ImageSets/Main/<split>.txt, a VOC XML file, a directory of VOC XML files or
            of YOLO labels, or a YOLO data.yaml.
        image_root: The image directory. The default follows the format's layout.

    Returns:
        The dataset's images, classes and ground truth.
    """
    path = Path(path)
    if path.is_dir():
        has_xml_files = bool(list_files_recursively(path, (".xml",)))
        return read_voc_files(path, image_root) if has_xml_files else read_yolo_directory(path, image_root)
    suffix = path.suffix.lower()
    if suffix == ".json":
        return read_coco(path, image_root)
    if suffix == ".txt":
        return read_voc(path, image_root=image_root)
    if suffix == ".xml":
        return read_voc_files(path, image_root)
    if suffix in (".yaml", ".yml"):
        return read_yolo_data_file(path, image_root)
    raise InputError(
        f"{path}: annotations must be a COCO .json, a VOC ImageSets/Main/<split>.txt, a directory of VOC XML files "
        "or YOLO labels, or a YOLO data.yaml"
    )
