"""Estimators that follow scikit-learn's conventions."""

from cortex.estimators.classifier import ImageClassifier
from cortex.estimators.coder import ImageCoder
from cortex.estimators.readout import Readout

__all__ = ["ImageClassifier", "ImageCoder", "Readout"]
