#!/usr/bin/env python
"""Convert a training run's reranker.safetensors to float16, the precision of the shipped weights."""

import argparse

from deepbox_d2.models.registry import RERANKER_CLASSES
from deepbox_d2.weights import read_weights, save_weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a reranker's .safetensors file")
    parser.add_argument("output", help="the .safetensors file to write")
    arguments = parser.parse_args()
    state_dict, card = read_weights(arguments.source, *RERANKER_CLASSES)
    save_weights(arguments.output, state_dict, card, half=True)


if __name__ == "__main__":
    main()
