import numpy as np
from PIL import Image

from deepbox_d2.metrics.detection import Detections
from deepbox_d2.proposals.types import ImageRef, Proposals
from deepbox_d2.report.drawing import draw_detections
from deepbox_d2.report.visualization_writer import VisualizationWriter


def test_visualization_writer_draws_and_crops_detections(tmp_path):
    image_path = tmp_path / "a.png"
    Image.new("RGB", (60, 40)).save(image_path)
    detections = Detections(np.float32([[5.5, 5, 25, 15]]), np.float32([0.9]), np.array([0]))
    writer = VisualizationWriter(
        tmp_path / "draw", tmp_path / "crops", lambda image, result: draw_detections(image, result, ["cat"])
    )
    writer.write_outputs([ImageRef(7, "a.png")], [detections], {7: image_path}, worker_count=1)
    with Image.open(tmp_path / "draw/a.png.boxes.jpg") as visualization:
        assert np.array(visualization).any()
    with Image.open(tmp_path / "crops/a.png.crop0001.jpg") as crop:
        assert crop.size == (20, 10)
    assert writer.is_output_file(tmp_path / "draw/a.png.boxes.jpg")
    assert not writer.is_output_file(image_path)


def test_visualization_writer_deletes_only_stale_crops_of_its_images(tmp_path):
    image_path = tmp_path / "source.png"
    Image.new("RGB", (60, 40)).save(image_path)
    writer = VisualizationWriter(None, tmp_path / "crops")

    def write_crops(box_count_by_name):
        images = [ImageRef(name, name) for name in box_count_by_name]
        results = [Proposals.create_sorted([[0, 0, 9, 9]] * box_count) for box_count in box_count_by_name.values()]
        writer.write_outputs(images, results, dict.fromkeys(box_count_by_name, image_path), worker_count=1)

    write_crops({"[a].png": 4, "b/c.png": 2, "other.png": 1, "../other.png": 1})
    (tmp_path / "crops/[a].png.crop0002.jpg").unlink()
    write_crops({"[a].png": 1, "b/c.png": 0, "new/d.png": 0})
    names = sorted(path.relative_to(tmp_path / "crops").as_posix() for path in tmp_path.rglob("*.jpg"))
    assert names == ["[a].png.crop0001.jpg", "__/other.png.crop0001.jpg", "other.png.crop0001.jpg"]
