"""The light filter and the silhouette kernel, compared with NumPy oracles."""

import numpy as np
import pytest
from evidence_cases import get_shape, train_recognizer, walk_shape
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv

from cortex import evidence, sensors
from cortex.evidence.verification import collect_models
from cortex.kernels.evidence import HYPOTHESIS_DTYPE, REGISTERS_DTYPE
from cortex.kernels.views import compare_silhouette
from cortex.models.evidence.state import view_records

MODEL = evidence.Evidence()


def update_light(light, sample_hsv, model_rgb):
    """Return `light` after one sample. It holds four gains minus 1, and two informations."""
    brightness, cast, information = 1 + light[0], 1 + light[1:4], light[4:]
    prior_variances = np.array([MODEL.brightness_noise, MODEL.cast_noise]) ** 2
    brightness_variance, cast_variance = 1 / (1 / prior_variances + information)
    rgb, noise = np.minimum(model_rgb * brightness * cast, 1), MODEL.colour_noise**2
    hue, saturation, value = rgb_to_hsv(rgb)

    def compute_step(residual, slope, variance, noise_variance):
        return residual * variance * slope / (noise_variance + variance * slope**2)

    value_noise = noise + (0.1 * value) ** 2
    brightness *= 1 + compute_step(sample_hsv[2] - value, value, brightness_variance, value_noise)
    hue_error = (sample_hsv[0] - hue + 0.5) % 1 - 0.5
    target_hue = (sample_hsv[0] - hue_error * min(1.6 * saturation, 0.8)) % 1
    residuals = hsv_to_rgb([target_hue, sample_hsv[1], 1]) - rgb / value
    cast = cast * (1 + compute_step(residuals, rgb / value, cast_variance, noise))
    added = [value**2 / value_noise, (1 - saturation / 2) / (4 * noise)]
    return np.hstack([brightness - 1, cast - 1, information + added])


def test_light_filter_follows_the_oracle():
    recognizer, block = train_recognizer(1, ["block"]), get_shape("block", 1)
    model_rgb = hsv_to_rgb(block.patches[0, 14:])
    observations = sensors.Rig(1).walk(block, 24)
    observations.hsv[:] = rgb_to_hsv(model_rgb * 0.7 * [1.15, 1, 0.9])
    previous_lights, previous_search, comparison_count = [], -1, 0
    for step in range(len(observations)):
        recognizer.trace(observations[step : step + 1], starts=[0] if step == 0 else [])
        state = recognizer.sim.state("modules")
        registers = view_records(state["registers"], REGISTERS_DTYPE)[0]
        hypotheses = view_records(state["hypotheses"][0], HYPOTHESIS_DTYPE)
        lights = hypotheses["covariance"][: registers["hypothesis_count"], 6::8].astype(float)
        is_outlier = any((light == lights[0]).all() for light in previous_lights)
        if registers["last_search"] == previous_search and not is_outlier:
            hsv = observations.hsv[step, 0]
            expected = [update_light(light, hsv, model_rgb) for light in previous_lights]
            assert np.isclose(expected, lights[0], rtol=1e-4, atol=1e-4).all(axis=1).any()
            comparison_count += 1
        previous_lights, previous_search = lights, registers["last_search"]
    assert comparison_count >= 12
    np.testing.assert_allclose((1 + lights[0, 0]) * (1 + lights[0, 3]), 0.63, atol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_silhouette_equals_the_oracle(seed):
    index = collect_models(train_recognizer(1, ["bracket"]).sim.state("modules"))[0][0].index
    rng, rotation = np.random.default_rng(seed), walk_shape("bracket", seed, 1, 1)[0].rotation
    position, tolerance = np.array([0.02, 0, 0.3]), 0.004
    intrinsics = np.array([[200.0, 0, 30], [0, 210, 20], [0, 0, 1]])  # part of it is out of view
    depth = rng.uniform(0.25, 0.33, (40, 60)).astype(np.float32)
    region, support = rng.integers(2, size=(40, 60), dtype=np.uint8), np.float32([0, -1, 0, 0.01])

    locations = index.points[:, :3] @ rotation.T + position
    normals = index.points[:, 3:6] @ rotation.T
    areas = np.maximum(-(normals * locations).sum(axis=1) / locations[:, 2], 0)
    columns, rows, _ = np.rint(locations @ intrinsics.T / locations[:, 2:]).astype(int).T
    is_in_view = (rows >= 0) & (rows < 40) & (columns >= 0) & (columns < 60)
    pixels = rows.clip(0, 39), columns.clip(0, 59)
    seen_past = np.where(is_in_view, depth[pixels] - locations[:, 2], 0)
    excess = np.maximum(seen_past, -(locations @ support[:3] + support[3]))
    values = [np.clip(excess / tolerance - 1, 0, 1), is_in_view * region[pixels]]

    pose = np.float32([*rotation.ravel(), *position])
    fractions = compare_silhouette(index, pose, depth, region, intrinsics, support, tolerance, 4096)
    np.testing.assert_allclose(fractions, np.average(values, axis=1, weights=areas), atol=1e-4)
