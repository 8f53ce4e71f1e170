"""Encoders that convert decoded images, audio and feature vectors to module input."""
