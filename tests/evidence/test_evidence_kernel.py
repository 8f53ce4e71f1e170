"""The evidence kernels, compared with NumPy oracles."""

import numpy as np
import pytest
from evidence_cases import get_models, get_shape, survey_shape, train_recognizer, walk_shape
from hypothesis import given, strategies
from scipy.spatial.transform import Rotation

from cortex import evidence
from cortex.kernels.evidence import CONSTANTS, HYPOTHESIS_DTYPE, REGISTERS_DTYPE
from cortex.kernels.views import score_samples
from cortex.models.evidence import points
from cortex.models.evidence.state import view_records

MODEL = evidence.Evidence()
FIXED_LIGHT = {"brightness_noise": 0, "cast_noise": 0}


def convert_to_samples(rows):
    curvatures, ones = rows[:, 12:14] / (np.abs(rows[:, 12:14]) + 40), np.ones((len(rows), 1))
    return np.hstack([rows[:, :9], rows[:, 14:], curvatures, 0 * ones, ones]).astype(np.float32)


def build_shape_index(name):
    samples = convert_to_samples(survey_shape(name, 1).rows[:, 0])
    samples[:, 11] = np.abs(samples[:, 0] * 90 % 2 - 1)  # stripes
    return points.build_index(*points.merge_samples(samples, 0.005))


def find_nearest_point(index, location, normal):
    voxel = np.clip(
        (location - index.grid_origin) / index.voxel_size, 0, np.array(index.voxels.shape[:3]) - 1
    )
    axis = np.abs(normal).argmax()
    return index.points[index.voxels[*voxel.astype(int), 2 * axis + (normal[axis] < 0)]]


def expand_curvature(compressed, limit):
    return np.clip(40 * compressed / (1 - np.abs(compressed)), -limit, limit)


def compute_feature_cost(sample, point, brightness_noise=0, cast_noise=0):
    hue_weight, differences = min(6 * point[10] * point[11], 1), np.abs(sample[9:12] - point[9:12])
    noise_variance, hue = MODEL.colour_noise**2, min(differences[0], 1 - differences[0])
    variance = noise_variance + point[15]
    cast_variance = (cast_noise * (1 - point[10])) ** 2
    hue_weight /= 1 + cast_variance / (16 * noise_variance * point[10] ** 2 + 1e-9)
    light_variances = np.array([2 * cast_variance, (brightness_noise * point[11]) ** 2])
    weights = noise_variance / (noise_variance + light_variances)
    colour = (
        (hue_weight * hue**2 + weights @ differences[1:] ** 2) / variance + 1 - hue_weight
    ) / 2
    colour += (1 - weights).sum() / 4
    curvature_variance = MODEL.curvature_noise**2 + np.abs(sample[12:14]).max() ** 4 / 4
    curvature = ((sample[12:14] - point[12:14]) ** 2).sum() / (2 * curvature_variance)
    return min(colour + 1.5 * (1 - noise_variance / variance), 6) + min(curvature, 2)


def compute_variances(sample, spacing):
    k, noise = np.abs(expand_curvature(sample[12:14], 120)).max(), MODEL.location_noise
    depth_error = spacing * (0.1 + min(0.15 * k * spacing, 0.5))
    tilt = np.radians(MODEL.angle_noise) ** 2 + min(k * (0.3 * spacing + noise / 2), 0.4) ** 2
    return np.array([noise**2 + depth_error**2, noise**2 + 0.2 * spacing**2, tilt])


def compute_score(index, rotation, origin, sample):
    location, normal = rotation.T @ (sample[:3] - origin), rotation.T @ sample[3:6]
    point = find_nearest_point(index, location, normal)
    depth = (location - point[:3]) @ point[3:6]
    overshoot = max(np.linalg.norm(location - point[:3] - depth * point[3:6]) - index.spacing, 0)
    variances = compute_variances(sample, index.spacing) + np.array([0.00125, 0.00125, 0.05]) ** 2
    residuals = np.array([depth**2 / 2, overshoot**2 / 2, 1 - normal @ point[3:6]])
    feature_cost = compute_feature_cost(sample, point, MODEL.brightness_noise, MODEL.cast_noise)
    return max(5 - (residuals / variances).sum() - feature_cost, -5)


def compute_kalman_update(index, hypothesis, sample):
    """Return a hypothesis's score and new rotation, from one batch update of all measurements."""
    covariance = hypothesis["covariance"].reshape(6, 8)[:, :6] + np.diag([1e-5] * 3 + [2e-8] * 3)
    rotation = hypothesis["rotation"].reshape(3, 3).astype(float)
    anchor, pivot = hypothesis["anchor"], hypothesis["pivot"]
    from_pivot, normal = rotation @ (sample[:3] - anchor), rotation @ sample[3:6]
    point = find_nearest_point(index, from_pivot + pivot, normal)
    if normal @ point[3:6] < 0.2:
        return -5, rotation
    from_point, point_normal, variances = (
        from_pivot + pivot - point[:3],
        point[3:6],
        compute_variances(sample, index.spacing),
    )
    tangential = from_point - (from_point @ point_normal) * point_normal
    measurements = [
        (
            [*np.cross(from_pivot, point_normal), *point_normal],
            from_point @ point_normal,
            variances[0],
        )
    ]
    if (overshoot := np.linalg.norm(tangential) - index.spacing) > 0:
        direction = tangential / np.linalg.norm(tangential)
        measurements.append(
            ([*np.cross(from_pivot, direction), *direction], overshoot, variances[1])
        )
    tangents = point[6:9], np.cross(point_normal, point[6:9])
    for direction, k in zip(
        tangents, expand_curvature(point[12:14], 0.3 / index.spacing), strict=True
    ):
        gradient = [*np.cross(normal + k * from_pivot, direction), *(k * direction)]
        measurements.append((gradient, (normal + k * from_point) @ direction, variances[2]))
    jacobian, residuals, noise = map(np.array, zip(*measurements, strict=True))
    weighted_residuals = np.linalg.solve(
        jacobian @ covariance @ jacobian.T + np.diag(noise), residuals
    )
    cost = residuals @ weighted_residuals / 2
    if cost < 8:
        rotation_vector = -(covariance @ jacobian.T @ weighted_residuals)[:3]
        rotation = Rotation.from_quat([*rotation_vector / 2, 1]).as_matrix() @ rotation
    anisotropy = np.prod(
        [np.clip(5 * abs(features[12] - features[13]) - 0.5, 0, 1) for features in (sample, point)]
    )
    cost += 1.5 * anisotropy * (rotation @ sample[6:9] @ tangents[1]) ** 2
    return max(5 - cost - compute_feature_cost(sample, point), -5), rotation


def test_struct_dtypes_match_the_stored_layout():
    assert HYPOTHESIS_DTYPE.itemsize == 72 * 4
    assert HYPOTHESIS_DTYPE.fields["model_index"][1] == 66 * 4
    assert REGISTERS_DTYPE.itemsize == 17 * 4
    assert REGISTERS_DTYPE.fields["draft_index"][1] == 12 * 4


@pytest.mark.parametrize("name", ["bracket", "mug"])
def test_voxel_table_holds_the_nearest_point_of_each_orientation(name):
    index, rng = build_shape_index(name), np.random.default_rng(0)
    excess = []
    for *voxel, orientation in rng.integers(index.voxels.shape, size=(1500, 4)):
        differences = np.linalg.norm(
            index.points[:, :3] - index.grid_origin - np.add(voxel, 0.5) * index.voxel_size, axis=1
        )
        has_orientation = (
            index.points[:, 3 + orientation // 2] * (1 - 2 * (orientation % 2)) >= 0.42
        )
        point_index = index.voxels[*voxel, orientation]
        assert has_orientation[point_index]
        excess.append(
            (differences[point_index] - differences[has_orientation].min()) / index.voxel_size
        )
    assert np.quantile(excess, 0.9) < 1e-4
    assert max(excess) < 1


@given(strategies.integers(0, 1000))
def test_scores_equal_the_oracle(seed):
    index, (placed, observations) = build_shape_index("snowman"), walk_shape("snowman", seed, 1, 12)
    rotation = placed.rotation @ Rotation.from_rotvec([0.3 * (seed % 3), 0, 0]).as_matrix()
    pose, samples = (
        np.float32([*rotation.ravel(), *placed.position]),
        convert_to_samples(observations.rows[:, 0]),
    )
    expected = [
        compute_score(index, rotation, placed.position, sample) for sample in samples.astype(float)
    ]
    np.testing.assert_allclose(
        score_samples(index, MODEL.get_kernel_params(), pose, samples), expected, atol=2e-3
    )


def test_evidence_and_poses_follow_the_oracle():
    recognizer = train_recognizer(1, ["bracket"], **FIXED_LIGHT)
    observations = walk_shape("bracket", 3, 1, 40)[1]
    state = recognizer.sim.state("modules")
    cell_size = get_models(state)[0]["cell_nanometres"][0] * 1e-9
    index = points.build_index(state["points"][0], cell_size)
    comparison_count = 0
    for step in range(len(observations)):
        recognizer.trace(observations[step : step + 1], starts=[0] if step == 0 else [])
        previous_state, state = state, recognizer.sim.state("modules")
        previous_registers = view_records(previous_state["registers"], REGISTERS_DTYPE)[0]
        registers = view_records(state["registers"], REGISTERS_DTYPE)[0]
        if step == 0 or previous_registers["last_search"] != registers["last_search"]:
            continue
        sample = state["recent"][0, step % CONSTANTS.HISTORY_LENGTH].astype(float)
        hypotheses = view_records(previous_state["hypotheses"][0], HYPOTHESIS_DTYPE)
        hypotheses = hypotheses[: previous_registers["hypothesis_count"]]
        updates = [compute_kalman_update(index, hypothesis, sample) for hypothesis in hypotheses]
        sample_scores, rotations = map(np.array, zip(*updates, strict=True))
        totals = hypotheses["evidence"] * MODEL.decay + sample[points.WEIGHT] * sample_scores
        best = view_records(state["hypotheses"][0], HYPOTHESIS_DTYPE)[0]
        assert best["evidence"] == pytest.approx(totals.max(), abs=0.02)
        np.testing.assert_allclose(best["rotation"], rotations[totals.argmax()].ravel(), atol=1e-3)
        comparison_count += 1
    assert comparison_count >= 15


def test_point_buffer_leaves_earlier_arrays_unchanged():
    buffer, rows = points.PointBuffer(), np.arange(160, dtype=np.float32).reshape(10, 16)
    first = buffer.append_rows(rows[:0], rows[:8])
    second = buffer.append_rows(first, rows[8:9])
    branch = buffer.append_rows(first, rows[9:])
    assert np.shares_memory(first, second)
    np.testing.assert_array_equal(second, rows[:9])
    np.testing.assert_array_equal(branch, np.delete(rows, 8, axis=0))


def test_merge_separates_opposite_normals_and_averages_hue_circularly():
    samples = convert_to_samples(get_shape("block").patches[:2].astype(np.float32))[[0, 0, 0, 0]]
    samples[2:, 3:6] *= -1
    samples[:, 9] = 0.98, 0.04, np.nan, 0.5
    merged, _ = points.merge_samples(samples, 0.005)
    np.testing.assert_allclose(np.sort(merged[:, 9]), [0.01, 0.5], atol=1e-6)
