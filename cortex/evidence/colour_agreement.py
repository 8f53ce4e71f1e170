"""Compares the colours in an image with a model's, when camera and light are both unknown.

Cameras differ in gain, white balance and saturation, so the mean colour is weak evidence. The
pattern of colours survives those differences.
"""

import math

import numpy as np

from cortex.models.evidence.points import HUE
from cortex.protocol import Array

# From log RGB to two opponent axes and luminance.
_OPPONENT_AXES = np.array([[1, -1, 0], [1, 1, -2], [1, 1, 1]]).T / np.sqrt([2, 6, 9])
_BLACK_LEVEL = 0.06  # added before the logarithm, since dark pixels are noisy
_CHROMA_VARIANCE = 0.01  # of a uniform surface
_LUMINANCE_VARIANCE = 0.03  # of a uniform surface, from shading
_MIN_PAIR_COUNT = 8
_WHITE_QUANTILE = 0.9  # of a frame's pixels
_SHADOW_TOLERANCE = 0.6  # the log of the factor by which an object may be darker than its frame
# In nats per sample.
_CHROMA_PATTERN_GAIN = 2.6
_LUMINANCE_PATTERN_GAIN = 0.2
_CAST_COST = 3.4
_CONTRAST_COST = 1.0
_DARKNESS_COST = 2.7
_TYPICAL_COST = 0.45  # of a right model, so that a missing colour is neutral


def compute_opponent_colours(samples: Array) -> Array:
    """Return the two opponent values and the luminance of each sample; NaN without colour."""
    hue, saturation, value = samples[:, HUE : HUE + 3].clip(0, 1).T[..., None]
    sectors = (np.array([5, 3, 1]) + 6 * hue) % 6
    rgb = value * (1 - saturation * np.clip(np.minimum(sectors, 4 - sectors), 0, 1))
    return np.log(rgb + _BLACK_LEVEL) @ _OPPONENT_AXES


def estimate_exposure(rgb: Array | None) -> float:
    """Return the luminance of the bright parts of a uint8 frame; 0 if they are white."""
    if rgb is None:
        return 0.0
    return math.log(np.quantile(rgb[::8, ::8].max(axis=2), _WHITE_QUANTILE) / 255 + _BLACK_LEVEL)


def score_colours(observed: Array, expected: Array, exposure: float) -> float:
    """Return the agreement of pairs of opponent colours, in nats per sample; 0 for too few."""
    has_colour = ~np.isnan(observed[:, 0] + expected[:, 0])
    if np.count_nonzero(has_colour) < _MIN_PAIR_COUNT:
        return 0.0
    pairs = np.stack([observed[has_colour], expected[has_colour]])
    means = pairs.mean(axis=1)
    deviations = pairs - means[:, None]
    covariances = (deviations[0] * deviations[1]).mean(axis=0)
    variances = (deviations**2).mean(axis=1)
    chroma_variances = variances[:, :2].sum(axis=1) + _CHROMA_VARIANCE
    luminance_variances = variances[:, 2] + _LUMINANCE_VARIANCE
    observed_chroma, expected_chroma = means[:, :2]
    saturation_gain = (observed_chroma @ expected_chroma + 1e-3) / (
        expected_chroma @ expected_chroma + 1e-3
    )
    cast = observed_chroma - min(max(saturation_gain, 0.65), 1.2) * expected_chroma
    darkness = means[1, 2] + exposure - means[0, 2]
    return float(
        _CHROMA_PATTERN_GAIN * covariances[:2].sum() / math.sqrt(chroma_variances.prod())
        + _LUMINANCE_PATTERN_GAIN * covariances[2] / math.sqrt(luminance_variances.prod())
        - _CAST_COST * math.sqrt(cast @ cast + _CHROMA_VARIANCE)
        - _CONTRAST_COST * abs(math.log(chroma_variances[0] / chroma_variances[1])) / 2
        - _DARKNESS_COST * max(darkness - _SHADOW_TOLERANCE, 0)
        + _TYPICAL_COST
    )
