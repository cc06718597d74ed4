"""The fully connected heads of the paper's networks."""

from collections.abc import Sequence

from torch import Tensor, nn

from ...ops.pooling import flatten_pooled_features, roi_max_pool
from ..backbones.alexnet import FEATURE_STRIDE
from ..backbones.vgg import VGG16Head
from ..precision import Float32Linear

_POOLED_SIZE = 6


class ObjectnessLayer(Float32Linear):
    """fc(2), where output 1 is "object", as in the authors' Caffe model.

    It returns the difference of the two outputs. The softmax probability is the sigmoid of this logit, and would
    saturate.
    """

    def __init__(self, input_size: int) -> None:
        super().__init__(input_size, 2)
        _initialize_layer(self, std=0.01)

    def forward(self, hidden: Tensor) -> Tensor:
        class_logits = super().forward(hidden)
        return class_logits[:, 1] - class_logits[:, 0]


class DeepBoxClassifier(nn.Module):
    """One hidden layer with dropout, then fc(2)."""

    def __init__(self, input_size: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.fc3 = nn.Linear(input_size, hidden)
        self.dropout = nn.Dropout(dropout)
        self.cls_score = ObjectnessLayer(hidden)
        _initialize_layer(self.fc3, std=0.005)

    def compute_logits(self, features: Tensor) -> Tensor:
        """Map features, Tensor[K, C, S, S], to objectness logits, Tensor[K]."""
        hidden = self.fc3(flatten_pooled_features(features)).relu_()
        return self.cls_score(self.dropout(hidden))


class TwoLayerClassifier(VGG16Head):
    """fc6 and fc7, as in both AlexNet and VGG-16, then fc(2)."""

    def __init__(self, input_size: int, hidden: int, dropout: float) -> None:
        super().__init__(input_size, hidden, dropout)
        self.cls_score = ObjectnessLayer(hidden)

    def compute_logits(self, features: Tensor) -> Tensor:
        """Map features, Tensor[K, C, S, S], to objectness logits, Tensor[K]."""
        return self.cls_score(self(features))


class DeepBoxHead(DeepBoxClassifier):
    """The head of Fast DeepBox: 6×6 RoI max pooling, then a `DeepBoxClassifier`.

    Args:
        channels: The channel count of the feature map.
        hidden: The size of the hidden layer.
        dropout: The dropout probability.
    """

    def __init__(self, channels: int = 256, hidden: int = 1024, dropout: float = 0.5) -> None:
        super().__init__(_POOLED_SIZE**2 * channels, hidden, dropout)

    def forward(self, features: Tensor, boxes: Sequence[Tensor]) -> Tensor:
        """Score boxes.

        Args:
            features: Tensor[N, C, H, W].
            boxes: For each of the N images, a Tensor[K_i, 4], XYXY, in input pixels.

        Returns:
            The concatenated logits, Tensor[sum of K_i].
        """
        return self.compute_logits(roi_max_pool(features, boxes, _POOLED_SIZE, 1 / FEATURE_STRIDE))


def _initialize_layer(layer: nn.Linear, std: float) -> None:
    nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
