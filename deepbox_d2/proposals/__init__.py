"""Proposal data: types, metadata, the native store, file formats and image matching."""
