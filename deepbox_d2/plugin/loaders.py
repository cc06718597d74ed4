"""The public data loaders, which produce the inputs of the plugin's meta-architectures."""

from .data.build import build_test_loader, build_train_loader, build_train_mapper

__all__ = ["build_test_loader", "build_train_loader", "build_train_mapper"]
