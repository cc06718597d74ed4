"""The base class of parsed metadata that users can also index by stored key."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any


class StoredRecord(Mapping[str, Any]):
    """A read-only mapping of the items that `to_dict` returns."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the items as they are stored."""

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.to_dict())

    def __len__(self) -> int:
        return len(self.to_dict())
