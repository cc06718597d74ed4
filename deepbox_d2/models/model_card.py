"""The model card: the architecture, training data and recipe that are stored with a reranker's weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..annotations import Annotations, categories
from ..errors import InputError, check_version
from ..records import StoredRecord
from ..weights import WEIGHTS_VERSION

UNKNOWN_PROPOSER = "files"

_FIELD_NAMES_BY_KEY = {
    "kind": "kind",
    "architecture": "architecture",
    "data": "data",
    "classes": "classes",
    "proposer": "proposer",
    "initialisation": "initialization",
    "earlier_classes": "earlier_classes",
    "teachers": "teachers",
    "recipe": "recipe",
    "version": "version",
}
_FORMATS_NAMED_AFTER_PROPOSERS = ("edgeboxes", "mcg")


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelCard(StoredRecord):
    """A parsed model card. It is also a read-only mapping by stored key, as in `card["kind"]`.

    A field is None if the card has no value for it.

    Attributes:
        kind: The key of the network's class in `RERANKER_CLASSES`.
        architecture: The keyword arguments of that class's `from_architecture`.
        data: The image count of each training dataset, by name.
        classes: The names of the classes that it was trained on.
        proposer: The name of the proposer whose boxes it was trained on.
        initialization: The name of its initial weights, or "random". The stored key is "initialisation".
        earlier_classes: The classes that the initial weights were trained on. A stored null means unknown.
        teachers: The names of the models whose predictions it, or its initial weights, was trained on.
        recipe: A description of each training stage.
        version: The version of the weights file. The card in a checkpoint may have none.
        extra: The stored entries that no field holds: unknown keys and nulls.
    """

    kind: str | None = None
    architecture: dict[str, Any] | None = None
    data: dict[str, int] | None = None
    classes: list[str] | None = None
    proposer: str | None = None
    initialization: str | None = None
    earlier_classes: list[str] | None = None
    teachers: list[str] | None = None
    recipe: list[str] | None = None
    version: int | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], source: object = "model card") -> "ModelCard":
        """Parse a stored card.

        Args:
            stored: The entries by stored key.
            source: The file that they come from, for error messages.
        """
        field_values, extra = {}, {}
        for key, value in stored.items():
            if key in _FIELD_NAMES_BY_KEY and value is not None:
                field_values[_FIELD_NAMES_BY_KEY[key]] = value
            else:
                extra[key] = value
        if "version" in field_values:
            check_version(source, "weights", field_values["version"], WEIGHTS_VERSION)
        return cls(**field_values, extra=extra)

    def to_dict(self) -> dict[str, Any]:
        """Return the entries by stored key; the inverse of `from_dict`."""
        stored = {}
        for key, field_name in _FIELD_NAMES_BY_KEY.items():
            value = getattr(self, field_name)
            if value is not None or key in self.extra:
                stored[key] = value
        return stored | {key: value for key, value in self.extra.items() if key not in stored}

    def get_seen_classes(self) -> set[str] | None:
        """Return the classes that these weights or their initial weights were trained on, or None if unknown."""
        initialization = self.initialization or ""
        may_be_fine_tuned = initialization in ("plus", "paper") or initialization.endswith((".safetensors", ".pth"))
        earlier_classes = self.get("earlier_classes", None if may_be_fine_tuned else ())
        if self.classes is None or earlier_classes is None or self.teachers:
            return None
        return {*self.classes, *earlier_classes}


def find_unseen_classes(annotations: Annotations, card: ModelCard) -> list[int]:
    """Find the classes of a dataset that a reranker was never trained on.

    Args:
        annotations: The dataset.
        card: The reranker's model card.

    Returns:
        Indices into `annotations.classes`.
    """
    if card.teachers:
        raise InputError(
            f"No class is unseen: the reranker learned from teachers ({', '.join(card.teachers)}) that have seen "
            "every class. For TEST.UNSEEN_ONLY, use weights that were trained on human labels only."
        )
    seen_classes = card.get_seen_classes()
    if seen_classes is None:
        raise InputError(
            "Cannot determine the unseen classes: the reranker's weights do not record every class that they were "
            'trained on ("classes" and "earlier_classes" in the model card)'
        )
    return categories.find_unseen_classes(annotations, seen_classes)


def infer_proposer_name(metadata: Mapping[str, Any], file_format: str | None) -> str:
    """Return the name of the proposer of a proposal file, or `UNKNOWN_PROPOSER`.

    Args:
        metadata: The file's metadata, whose "proposer" takes precedence.
        file_format: The file's format, which may imply a proposer.
    """
    if metadata.get("proposer"):
        return metadata["proposer"]
    return file_format if file_format in _FORMATS_NAMED_AFTER_PROPOSERS else UNKNOWN_PROPOSER
