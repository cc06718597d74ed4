"""Constants and builders that several test files use."""

import json
import os
import socket
import sys
from pathlib import Path

import numpy as np

from deepbox_d2.proposals.metadata import ProposalMetadata
from deepbox_d2.proposals.types import Proposals, ProposalSet
from deepbox_d2.synthetic_dataset import write_synthetic_dataset

ROOT = Path(__file__).resolve().parent.parent
CONFIGS = ROOT / "configs"
DEEPBOX_COMMAND = [sys.executable, "-m", "deepbox_d2"]


def build_loopback_environment():
    """Return environment variables that restrict communication between ranks to the loopback interface."""
    return {**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def build_torchrun_command(process_count):
    rendezvous_options = ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", *rendezvous_options, f"--nproc-per-node={process_count}"]


def generate_random_boxes(rng, box_count, width=100, height=80):
    corners = rng.random((box_count, 2, 2)) * (width, height)
    return np.sort(corners, 1).reshape(-1, 4).astype(np.float32)


def build_proposal_set(images, boxes, scores=None, **metadata):
    """Build an in-memory `ProposalSet`. `boxes` and `scores` have one entry per image."""
    proposals = []
    for image_index, image_boxes in enumerate(boxes):
        proposals.append(Proposals.create_sorted(image_boxes, None if scores is None else scores[image_index]))
    return ProposalSet(images, proposals.__getitem__, info=ProposalMetadata.from_dict(metadata))


def build_matlab_cell(entries, row=False):
    """Return an array that `scipy.io.savemat` writes as a cell array: 1×N if `row`, otherwise N×1."""
    array = np.empty(len(entries), object)
    for index, entry in enumerate(entries):
        array[index] = entry
    return array[None] if row else array[:, None]


def write_coco(path, images, annotations, classes=("thing",)):
    """Write a COCO JSON file and return its path.

    Args:
        path: The destination.
        images: (id, file name, width, height) tuples.
        annotations: (image id, XYWH box, dict of other keys) tuples.
        classes: The category names.
    """
    content = {
        "images": [dict(zip(("id", "file_name", "width", "height"), image, strict=True)) for image in images],
        "annotations": [
            {
                "id": annotation_id,
                "image_id": image_id,
                "bbox": box,
                "category_id": 1,
                "area": box[2] * box[3],
                "iscrowd": 0,
                **overrides,
            }
            for annotation_id, (image_id, box, overrides) in enumerate(annotations, 1)
        ],
        "categories": [{"id": category_id, "name": name} for category_id, name in enumerate(classes, 1)],
    }
    path.write_text(json.dumps(content))
    return path


def write_voc(directory, images, split="test", size=(100, 80)):
    """Write VOC annotations, without image files, and return the path of the split's image list.

    Args:
        directory: The root of the dataset.
        images: {image id: [(class name, 1-based inclusive XYXY box, difficult)]}.
        split: The name of the split.
        size: The (width, height) of every image.
    """
    for name in ("Annotations", "ImageSets/Main", "JPEGImages"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    size_xml = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    for image_id, instances in images.items():
        instances_xml = "".join(
            f"<object><name>{name}</name><pose>Left</pose><truncated>0</truncated>"
            f"<difficult>{int(difficult)}</difficult>"
            f"<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
            for name, (x1, y1, x2, y2), difficult in instances
        )
        xml_path = directory / f"Annotations/{image_id}.xml"
        xml_path.write_text(f"<annotation>\n{size_xml}\n{instances_xml}</annotation>\n")
    image_set = directory / f"ImageSets/Main/{split}.txt"
    image_set.write_text("".join(f"{image_id}\n" for image_id in images))
    return image_set


def encode_varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_protobuf_field(field_number, content):
    """Encode `content` as a length-delimited field (wire type 2)."""
    return encode_varint(field_number << 3 | 2) + encode_varint(len(content)) + content


def _encode_caffe_blob(tensor):
    shape = encode_protobuf_field(1, b"".join(map(encode_varint, tensor.shape)))
    return encode_protobuf_field(7, shape) + encode_protobuf_field(5, tensor.numpy().tobytes())


def encode_caffemodel(state_dict, field_numbers):
    """Serialize weights as a .caffemodel. `field_numbers` are caffe.proto's for a layer, its name and its blobs."""
    layer_field, name_field, blobs_field = field_numbers
    model = encode_protobuf_field(1, b"CaffeNet")
    for layer_name in dict.fromkeys(key.partition(".")[0] for key in state_dict):
        layer = encode_protobuf_field(name_field, layer_name.encode())
        for parameter_name in ("weight", "bias"):
            blob = _encode_caffe_blob(state_dict[f"{layer_name}.{parameter_name}"])
            layer += encode_protobuf_field(blobs_field, blob)
        model += encode_protobuf_field(layer_field, layer)
    return model


def build_overrides(prefix, **values):
    """Return [key, value, ...] config overrides for the keys below `prefix`."""
    overrides = []
    for key, value in values.items():
        overrides += [f"{prefix}.{key}", value]
    return overrides


def create_custom_dataset_overrides(split, image_directory, image_count, seed):
    """Write a synthetic dataset, and return the overrides that select it for `split` ("TRAIN" or "TEST")."""
    json_path = write_synthetic_dataset(image_directory, image_count, seed)
    return [
        *(f"DATASETS.CUSTOM.{split}_JSON", str(json_path)),
        *(f"DATASETS.CUSTOM.{split}_IMAGES", str(image_directory)),
    ]


def build_proposal_file_overrides(path):
    return "DATASETS.PROPOSAL_FILES_TRAIN", (str(path),), "DATASETS.PROPOSAL_FILES_TEST", (str(path),)


def read_evaluations(output_directory):
    return json.loads((output_directory / "results.json").read_text())["evaluations"]


NO_RERANKER = ("MODEL.PROPOSAL_GENERATOR.NAME", "PrecomputedProposals")
NO_DETECTOR = ("MODEL.META_ARCHITECTURE", "DeepBoxProposalNetwork")
TINY_PLUS_OVERRIDES = [
    *("MODEL.DEEPBOX.KIND", "deepbox-plus", "PROPOSALS.PROPOSER", "grid", "PROPOSALS.GRID.MAX_BOXES", 400),
    *build_overrides("MODEL.DEEPBOX.PLUS", TRUNK="test_resnet", PRETRAINED=False, FROZEN_STRIDE=0, TRUNK_LR_FACTOR=0.5),
    *build_overrides("MODEL.DEEPBOX.PLUS", WIDTHS=(16, 16, 16), HIDDEN=(48, 48), TRAIN_SIZES=(128, 160)),
    *build_overrides("SOLVER.STAGES.PLUS", ITERS=200, BATCH_FACTOR=1, LR_FACTOR=1.0),
]
