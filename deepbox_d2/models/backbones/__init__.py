"""Convolutional backbones, and readers of their pretrained weights."""
