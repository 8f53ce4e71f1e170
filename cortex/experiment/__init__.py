"""Experiment files, and resumable runs of them."""
