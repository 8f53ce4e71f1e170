"""Readers of input files: images, video, NumPy arrays, WAV audio and CSV tables."""
