"""Proposal recall, detection AP and latency of a trained model."""
