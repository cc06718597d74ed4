"""Samplers, criteria and optimizers, in plain PyTorch."""
