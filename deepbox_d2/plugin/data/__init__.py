"""Datasets, proposal pools, dataset mappers and data loaders."""
