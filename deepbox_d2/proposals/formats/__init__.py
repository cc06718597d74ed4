"""Proposal file formats, one module each. Readers convert other box conventions to 0-based, continuous XYXY."""
