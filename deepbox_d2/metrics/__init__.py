"""Proposal recall and detection AP."""
