import pytest

from deepbox_d2 import InputError
from deepbox_d2.models.model_card import ModelCard, find_unseen_classes
from deepbox_d2.models.registry import get_proposer_mismatch_warning
from deepbox_d2.weights import read_weights


@pytest.mark.parametrize(
    "card",
    [
        {"initialisation": "random"},
        {"classes": ["disc"], "initialisation": "plus"},
        {"classes": ["disc"], "initialisation": "reranker.safetensors"},
        {"classes": ["disc"], "initialisation": "old.safetensors", "earlier_classes": None},
    ],
)
def test_find_unseen_classes_rejects_incomplete_card(synthetic_dataset, card):
    with pytest.raises(InputError, match="do not record every class"):
        find_unseen_classes(synthetic_dataset, ModelCard.from_dict(card))


@pytest.mark.parametrize(("name", "kind"), [("paper", "fast-deepbox"), ("plus", "deepbox-plus")])
def test_shipped_cards_record_seen_classes(synthetic_dataset, name, kind):
    assert find_unseen_classes(synthetic_dataset, ModelCard.from_dict(read_weights(name, kind)[1])) == [0, 1, 2]


def test_model_card_round_trip_keeps_unknown_keys_and_nulls():
    stored = {"kind": "deepbox-plus", "initialisation": "plus", "earlier_classes": None, "license": "Apache-2.0"}
    card = ModelCard.from_dict(stored)
    assert card.to_dict() == dict(card) == stored
    assert card.initialization == card["initialisation"] == "plus"
    assert "classes" not in card


def test_model_card_rejects_newer_version():
    with pytest.raises(InputError, match="new.pth.*version 3"):
        ModelCard.from_dict({"version": 3}, "new.pth")


@pytest.mark.parametrize(
    ("kind", "proposer", "expects_warning"),
    [
        ("deepbox-plus", "grid", False),
        ("deepbox-plus", "mcg", True),
        ("fast-deepbox", "grid", True),
        ("fast-deepbox", "edgeboxes", False),
        ("fast-deepbox", "files", False),
    ],
)
def test_proposer_mismatch_warning_depends_on_kind(kind, proposer, expects_warning):
    warning = get_proposer_mismatch_warning(ModelCard(kind=kind, proposer="edgeboxes"), proposer)
    assert (warning is not None) == expects_warning
