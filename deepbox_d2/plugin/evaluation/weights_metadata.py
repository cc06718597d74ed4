"""What an evaluation records about its model's weights."""

from dataclasses import dataclass
from pathlib import Path

from ...models.model_card import ModelCard


@dataclass(frozen=True, kw_only=True)
class WeightsMetadata:
    """The origin of the weights that are evaluated.

    Attributes:
        checkpoint_path: None if the weights come only from MODEL.DEEPBOX.WEIGHTS, or are still being trained.
        iteration_count: The number of completed iterations of the last stage, if it is known.
        reranker_source: The name or path of the reranker's weights.
        reranker_card: None without a reranker.
        classes: The class names of the training dataset, if they are known.
        category_ids: The category id of each of `classes`.
    """

    checkpoint_path: Path | None = None
    iteration_count: int | None = None
    reranker_source: str | Path | None = None
    reranker_card: ModelCard | None = None
    classes: list[str] | None = None
    category_ids: list[int] | None = None
