"""From images to results, for every caller: the Python API, the command line, training and the sweep."""
