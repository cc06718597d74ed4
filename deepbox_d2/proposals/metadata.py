"""The record of how a set of proposals was generated, which proposal files store under the key "info"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import check_version
from ..records import StoredRecord

PROPOSAL_FILE_VERSION = 1
_KNOWN_KEYS = ("proposer", "settings", "model", "model_digest", "pool_size", "top_k", "min_score", "refined")


@dataclass(frozen=True, eq=False)
class ProposalMetadata(StoredRecord):
    """How a set of proposals was generated. A field is None if it was not recorded.

    It is also a read-only mapping of the stored keys, and compares equal to a dict with the same items.

    Attributes:
        proposer: The name of the proposer that generated the pool.
        settings: The proposer's parameters.
        model: The name or path of the reranker's weights.
        model_digest: The fingerprint of those weights.
        pool_size: The maximum number of boxes per image that were passed to the reranker.
        top_k: The maximum number of boxes per image that were kept. If it is None and `"top_k" in metadata`,
            the proposals are known not to be truncated.
        min_score: The score threshold that was applied.
        refined: Whether a model has regressed the box coordinates.
        extra: The stored items that have no field. They are written back unchanged.
        stored_keys: The parsed keys in their stored order, including those with the value None.
        version: The format version of the file that this record was read from.
    """

    proposer: str | None = None
    settings: Mapping[str, Any] | None = None
    model: str | None = None
    model_digest: str | None = None
    pool_size: int | None = None
    top_k: int | None = None
    min_score: float | None = None
    refined: bool | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    stored_keys: tuple[str, ...] = ()
    version: int = PROPOSAL_FILE_VERSION

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "ProposalMetadata":
        """Parse an "info" record, or raise `ValueError`.

        Args:
            values: The stored items.

        Returns:
            Metadata whose `to_dict()` equals `values`, in the same key order.
        """
        if not isinstance(values, Mapping):
            raise ValueError(f"info must be a dict; got {values!r}")
        if not isinstance(values.get("top_k"), int | None):
            raise ValueError(f"top_k in info must be an integer or null; got {values['top_k']!r}")
        known_items = {key: value for key, value in values.items() if key in _KNOWN_KEYS}
        extra_items = {key: value for key, value in values.items() if key not in _KNOWN_KEYS}
        return cls(**known_items, extra=extra_items, stored_keys=tuple(values))

    @classmethod
    def from_header(cls, header: Mapping[str, Any], source: object) -> "ProposalMetadata":
        """Parse the header of a proposal file that deepbox_d2 wrote, and reject unsupported versions.

        Args:
            header: A mapping with the keys "version" and "info".
            source: The file, for error messages.

        Returns:
            The file's metadata.
        """
        if not isinstance(header["version"], int):
            raise ValueError(f"version must be an integer; got {header['version']!r}")
        check_version(source, "format", header["version"], PROPOSAL_FILE_VERSION)
        return replace(cls.from_dict(header["info"]), version=header["version"])

    @classmethod
    def from_common_items(cls, records: Sequence["ProposalMetadata"]) -> "ProposalMetadata":
        """Combine the metadata of merged files.

        Args:
            records: The metadata of each file.

        Returns:
            The items that are equal in all of `records`. It is empty if `records` is.
        """
        common_items = {}
        for key, value in records[0].items() if records else ():
            if all(record.get(key) == value for record in records):
                common_items[key] = value
        return cls.from_dict(common_items)

    def to_dict(self) -> dict[str, Any]:
        """Return the "info" record as a new dict."""
        values: dict[str, Any] = dict.fromkeys(self.stored_keys)
        for key in _KNOWN_KEYS:
            if getattr(self, key) is not None:
                values[key] = getattr(self, key)
        values.update(self.extra)
        return values

    def to_header(self) -> dict[str, Any]:
        """Return the "version" and "info" items of a new proposal file."""
        return {"version": PROPOSAL_FILE_VERSION, "info": self.to_dict()}
