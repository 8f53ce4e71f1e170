"""Partitioning, scheduling and stepping, for any model and any transport."""
