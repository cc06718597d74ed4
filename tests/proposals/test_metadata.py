from dataclasses import FrozenInstanceError, replace

import pytest
from helpers import build_proposal_set

from deepbox_d2 import InputError, read_proposals, write_proposals
from deepbox_d2.proposals.metadata import ProposalMetadata
from deepbox_d2.proposals.types import ImageRef

STORED_INFO = {"top_k": None, "future_key": [1, 2], "proposer": "grid", "refined": False}


def write_one_image(path, image_id, **metadata):
    write_proposals(path, build_proposal_set([ImageRef(image_id)], [[[0, 0, 1, 1]]], **metadata))
    return path


@pytest.mark.parametrize("suffix", [".h5", ".pkl", ".json", ".csv"])
def test_metadata_round_trip_preserves_key_order_nulls_and_unknown_keys(tmp_path, suffix):
    metadata = read_proposals(write_one_image(tmp_path / f"a{suffix}", 1, **STORED_INFO)).info
    assert list(metadata.to_dict().items()) == list(STORED_INFO.items())
    assert (metadata.proposer, metadata.extra, metadata.version) == ("grid", {"future_key": [1, 2]}, 1)


def test_metadata_mapping_contains_only_recorded_keys():
    metadata = ProposalMetadata.from_dict(STORED_INFO)
    assert metadata == STORED_INFO and metadata["proposer"] == "grid"
    assert "top_k" in metadata and "model" not in metadata
    assert replace(metadata, model="plus") == {**STORED_INFO, "model": "plus"}
    assert ProposalMetadata() == {}


def test_metadata_is_frozen():
    with pytest.raises(FrozenInstanceError):
        ProposalMetadata().top_k = 5


@pytest.mark.parametrize(("info", "message"), [([], "info must be a dict"), ({"top_k": "all"}, "top_k.*'all'")])
def test_from_dict_rejects_invalid_info(info, message):
    with pytest.raises(ValueError, match=message):
        ProposalMetadata.from_dict(info)


def test_from_header_rejects_newer_version():
    with pytest.raises(InputError, match="a.pkl: format version 2 needs a newer"):
        ProposalMetadata.from_header({"version": 2}, "a.pkl")


def test_read_proposals_keeps_metadata_common_to_all_files(tmp_path):
    first_path = write_one_image(tmp_path / "a.h5", 1, proposer="grid", top_k=5)
    second_path = write_one_image(tmp_path / "b.h5", 2, proposer="grid", top_k=9)
    assert read_proposals([first_path, second_path]).info == {"proposer": "grid"}
