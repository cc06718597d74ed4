from pathlib import Path

import pytest

from deepbox_d2.pipeline.image_discovery import find_images


@pytest.mark.parametrize(
    ("file_names", "arguments", "expected_ids"),
    [
        ("p/a.jfif p/b.JPE p/c.jp2 p/d.avif p/e.tga p/f.pnm p/g.txt", "p", "a b c d e f"),
        ("p/a.HEIC p/a.jpg p/b.heic", "p", "a b"),
        ("p/a.jpg p/a.png p/b.png", "p", "a.jpg a.png b"),
        ("p/a.jpg p/a.jpg.png p/a.png", "p", "a.jpg a.jpg.png a.png"),
        ("p/a.jpg q/a.png", "p q/a.png", "a.jpg a.png"),
        ("p/a.jpg p/b.jpg q/a.jpg", "p q", "p/a p/b q/a"),
        ("p/a.jpg q/a.jpg", "p/a.jpg q/a.jpg", "p/a q/a"),
        ("p/a.jpg p/b.jpg", "p p/../p/a.jpg", "a b"),
        ("p/a.jpg p/@eaDir/a.jpg/thumbnail.jpg p/$RECYCLE.BIN/b.jpg", "p", "a"),
        ("p/a.jpg p/a.jpg.boxes.jpg p/crops/a.jpg.crop0001.jpg p/gift.boxes.jpg", "p", "a gift.boxes"),
    ],
)
def test_find_images_assigns_unique_ids(tmp_path, monkeypatch, file_names, arguments, expected_ids):
    monkeypatch.chdir(tmp_path)
    for path in map(Path, file_names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    images, paths = find_images(list(map(Path, arguments.split())), skip=lambda _: False)
    assert [image.id for image in images] == expected_ids.split()
    assert all(path.as_posix().endswith(image.file_name) for image, path in zip(images, paths, strict=True))
