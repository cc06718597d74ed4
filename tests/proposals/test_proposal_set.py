import pickle
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import build_proposal_set, generate_random_boxes

from deepbox_d2 import InputError, read_proposals, write_proposals
from deepbox_d2.proposals.types import ImageRef, ProposalSet


@pytest.mark.parametrize("name", ["a.h5", "a.pkl", "a.json", "a.csv", "arrays"])
def test_pickled_proposal_set_has_same_boxes(tmp_path, name):
    boxes = [[1, 2, 30, 40]]
    if name == "arrays":
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "a.npy", boxes)
    else:
        write_proposals(tmp_path / name, build_proposal_set([ImageRef("a")], [boxes]))
    restored = pickle.loads(pickle.dumps(read_proposals(tmp_path / name, "xyxy")))
    assert [(image.id, proposals.boxes.tolist()) for image, proposals in restored] == [("a", boxes)]


def test_pickled_store_omits_boxes_and_rejects_replaced_file(tmp_path):
    boxes = generate_random_boxes(np.random.default_rng(0), 2000)
    write_proposals(tmp_path / "a.h5", build_proposal_set([ImageRef("a")], [boxes]))
    data = pickle.dumps(read_proposals(tmp_path / "a.h5"))
    assert len(data) < boxes.size
    write_proposals(tmp_path / "a.h5", build_proposal_set([ImageRef("b")], [boxes[:1]]))
    with pytest.raises(InputError, match="a.h5: has changed"):
        pickle.loads(data)


def test_getitem_adds_source_and_image_to_input_error():
    proposals = ProposalSet([ImageRef(7)], Mock(side_effect=InputError("invalid box")), "a.h5")
    with pytest.raises(InputError, match="^a.h5, image 7: invalid box$"):
        proposals[0]


@pytest.mark.parametrize("error_type", [ValueError, TypeError])
def test_getitem_propagates_other_exceptions(error_type):
    proposals = ProposalSet([ImageRef(7)], Mock(side_effect=error_type))
    with pytest.raises(error_type) as exception_info:
        proposals[0]
    assert exception_info.type is error_type
