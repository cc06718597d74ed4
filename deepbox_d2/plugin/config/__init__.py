"""Config keys, loading and validation. docs/configuration.md describes each key."""
