import unicodedata

import numpy as np
import pytest

from deepbox_d2 import InputError
from deepbox_d2.proposals.image_matching import match_images
from deepbox_d2.proposals.types import ImageRef

DATASET_IMAGES = [ImageRef(0, "0001.jpg"), ImageRef(1, "0002.jpg"), ImageRef(2, "0003.jpg")]


def find_indices(sources, target_images):
    """Call `match_images`. Each source is an `ImageRef` or an image id."""
    source_images = [source if isinstance(source, ImageRef) else ImageRef(source) for source in sources]
    return match_images(source_images, target_images, "file")


def build_images(*names):
    return [ImageRef(name.rpartition(".")[0], name) for name in names]


def test_match_images_prefers_names_to_ids():
    assert find_indices(["0002", "0001"], DATASET_IMAGES) == [1, 0, None]
    assert find_indices([ImageRef(2, "0002.jpg")], DATASET_IMAGES) == [None, 0, None]


@pytest.mark.parametrize("id_type", [int, str])
@pytest.mark.parametrize("name_format", ["{}.jpg", "{:04d}.jpg", "val/{}.png"])
def test_match_images_uses_only_rule_that_matches_every_id(id_type, name_format):
    images = [ImageRef(image_id, name_format.format(image_id + 1)) for image_id in range(3)]
    assert find_indices(map(id_type, [0, 2]), images) == [0, None, 1]
    assert find_indices(map(id_type, [1, 3]), images) == [0, None, 1]
    for ambiguous_ids in ([1], [1, 2], [0, 1, 2, 3]):
        with pytest.raises(InputError, match="may be file names or the dataset's ids.*--match-by"):
            find_indices(map(id_type, ambiguous_ids), images)


def test_match_images_accepts_stem_that_ends_in_image_extension():
    assert find_indices(["a.webp", "a"], build_images("a.jpg", "a.webp.jpg")) == [1, 0]
    assert find_indices(["a.webp"], [ImageRef(1, "a.jpg"), ImageRef(2, "a.webp.jpg")]) == [None, 0]
    assert find_indices(["a.png"], [ImageRef(1, "a.jpg"), ImageRef(2, "a.png")]) == [None, 0]
    assert find_indices(build_images("a.webp", "a.webp.jpg"), build_images("a.webp.jpg", "a.webp")) == [1, 0]


def test_match_images_ignores_ids_if_names_differ():
    assert find_indices([ImageRef(1, "other.jpg")], DATASET_IMAGES) == [None] * 3
    assert find_indices(["000002"], DATASET_IMAGES) == [None] * 3
    assert find_indices([2], build_images("0002.jpg")) == [None]


@pytest.mark.parametrize("source_id", [87038, "87038", "000000087038", "COCO_val2014_000000087038", "000000087038.jpg"])
@pytest.mark.parametrize("name", ["000000087038.jpg", "COCO_train2014_000000087038.jpg", "val2017/000000087038.jpg"])
def test_match_images_accepts_coco_name_variants(source_id, name):
    assert find_indices([source_id], [ImageRef(87038, name)]) == find_indices([source_id], build_images(name)) == [0]


def test_match_images_accepts_numeric_voc_ids():
    assert find_indices([2008000001, 5], build_images("000005.jpg", "2008_000001.jpg")) == [1, 0]


def test_match_images_distinguishes_directories():
    assert find_indices(build_images("b/IMG_1.jpg", "a/IMG_1.jpg"), build_images("a/IMG_1.jpg", "b/IMG_1.jpg")) == [
        1,
        0,
    ]
    assert find_indices(build_images("a/IMG_1.jpg"), build_images("b/IMG_1.jpg")) == [None]
    assert find_indices(build_images("a/IMG_1.jpg"), build_images("IMG_1.jpg", "a/IMG_1.jpg")) == [None, 0]
    assert find_indices(build_images("images/a/IMG_1.jpg"), build_images("a/IMG_1.jpg", "b/IMG_1.jpg")) == [0, None]


def test_match_images_uses_extensions_only_for_ambiguous_names():
    assert find_indices(build_images("a.png", "a.jpg", "b.png"), build_images("a.jpg", "a.png", "b.jpg")) == [1, 0, 2]


def test_match_images_normalizes_separators_and_unicode():
    assert find_indices([unicodedata.normalize("NFD", "a\\é.JPG")], build_images("a/é.jpg")) == [0]


@pytest.mark.parametrize(
    ("sources", "target_images", "message"),
    [
        (["IMG_1"], build_images("a/IMG_1.jpg", "b/IMG_1.jpg"), "matches both a/IMG_1.jpg and b/IMG_1.jpg"),
        (["a.webp"], build_images("a.webp", "a.webp.jpg"), "matches both a.webp and a.webp.jpg"),
        (["a"], build_images("a.jpg", "a.png"), "matches both a.jpg and a.png"),
        (["COCO_val2014_000000000009", "000000000009"], [ImageRef(9, "000000000009.jpg")], "both .* match the image"),
        ([ImageRef(1, "a.jpg", 10, 20)], [ImageRef(1, "a.jpg", 20, 10)], "generated for other images"),
    ],
)
def test_match_images_rejects_ambiguous_ids(sources, target_images, message):
    with pytest.raises(InputError, match=message):
        find_indices(sources, target_images)


@pytest.mark.parametrize("seed", range(30))
def test_match_images_handles_shuffled_subsets(seed):
    rng = np.random.default_rng(seed)
    names = [f"{directory}{number:04d}" for directory in ("", "a/", "b/", "a/b/") for number in range(6)]
    image_ids = rng.permutation(24).tolist()
    target_images = [ImageRef(image_id, f"{name}.jpg") for image_id, name in zip(image_ids, names, strict=True)]
    renumbered_images = [ImageRef(index, image.file_name) for index, image in enumerate(target_images)]
    sources = [names, image_ids, renumbered_images][seed % 3]
    subset = rng.permutation(24)[: rng.integers(1, 25)].tolist()
    expected = [subset.index(index) if index in subset else None for index in range(24)]
    assert find_indices([sources[index] for index in subset], target_images) == expected
