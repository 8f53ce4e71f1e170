"""Checkpoints and run directories. docs/formats.md specifies their layout."""
