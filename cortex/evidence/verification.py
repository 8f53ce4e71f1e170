"""Tests the poses that modules propose against all of an image's region.

A patch shows that a surface is present. Only the whole image shows that the rest of a model is
absent, and has enough samples to tell look-alikes apart. Scores are in nats per sample.
Their weights are a logistic fit to real frames and rendered scenes, with unknown objects.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cortex.evidence.colour_agreement import (
    compute_opponent_colours,
    estimate_exposure,
    score_colours,
)
from cortex.kernels.views import compare_silhouette, convert_observations, refine_pose
from cortex.models.evidence import Evidence
from cortex.models.evidence.points import HUE, LOCATION, SurfaceIndex, build_index
from cortex.models.evidence.state import MODEL_DTYPE, view_records
from cortex.protocol import Array, State
from cortex.sensors import Observations, RgbdImage
from cortex.sensors.regions import Region

# The noise of consumer depth cameras, relative to a model that another sensor learned. Their
# curvatures are too noisy to score.
_COARSE_PARAMS = Evidence(
    angle_noise=14, colour_noise=0.15, curvature_noise=5, brightness_noise=0.5
).get_kernel_params()
_FINE_PARAMS = Evidence(location_noise=0.002, angle_noise=11, curvature_noise=5).get_kernel_params()
_COARSE_SAMPLE_COUNT = 36
_FINALIST_COUNT = 6  # names
_VARIED_COUNT = 3  # names whose pose is varied
_MAX_VARIATION_GAIN = 2.2  # a name that is further behind cannot win
_MIN_SAMPLE_SCORE = -1.0  # so that another object in a rough mask costs little
_MIN_SCORE_ON_MODEL = -2.0
_SILHOUETTE_TOLERANCE = 0.004  # metres
_SILHOUETTE_POINTS_PER_SAMPLE = 8
_CONTRADICTION_COST = 6.8  # for a model that is contradicted entirely
_REGION_GAIN = 0.45  # for a model that lies entirely inside the mask
_SYMMETRY_MARGIN = 0.25  # the least lead over another rotation of an asymmetric placement
_SAME_POSE_TRACE = 2.84  # of a rotation by 23 degrees


class ObjectModel:
    """One learned model of a name, as verification reads it."""

    def __init__(self, index: SurfaceIndex) -> None:
        self.index = index

    @cached_property
    def colours(self) -> Array:
        """Each point's opponent colour."""
        return compute_opponent_colours(self.index.points)

    @cached_property
    def variations(self) -> Array:
        """Rigid transforms (n, 4, 4) that keep a box or a cylinder close to where it was."""
        from scipy.spatial.transform import Rotation

        locations = self.index.points[:, LOCATION].astype(float)
        centre = locations.mean(axis=0)
        axes = np.linalg.eigh((locations - centre).T @ (locations - centre))[1].T
        angles = np.radians(np.arange(30, 360, 30))
        rotations = Rotation.from_rotvec((axes[:, None] * angles[:, None]).reshape(-1, 3))
        shifts = (axes[:, None] * np.array([-0.03, -0.015, 0.015, 0.03])[:, None]).reshape(-1, 3)
        transforms = np.tile(np.eye(4), (len(rotations) + len(shifts), 1, 1))
        transforms[: len(rotations), :3, :3] = rotations.as_matrix()
        transforms[:, :3, 3] = np.concatenate([centre - rotations.apply(centre), shifts])
        return transforms


@dataclass(frozen=True)
class Placement:
    """A model in a pose, and its score on a region."""

    label: int
    model: ObjectModel
    pose: Array  # in the format of the `pose` port
    score: float
    is_varied: bool = False
    is_symmetric: bool = False


def collect_models(state: State) -> dict[int, list[ObjectModel]]:
    """Return by label the models of the module that has the most points for that label."""
    best: dict[int, list[tuple[Array, float]]] = {}
    for rows, module_points in zip(state["models"], state["points"], strict=True):
        table = view_records(rows, MODEL_DTYPE)
        by_label: dict[int, list[tuple[Array, float]]] = {}
        model_points = np.split(module_points, np.cumsum(table["point_count"]))[:-1]
        for row, points in zip(table, model_points, strict=True):
            if row["label"] >= 0 and len(points):
                cell_size = int(row["cell_nanometres"]) * 1e-9
                by_label.setdefault(int(row["label"]), []).append((points, cell_size))
        for label, models in by_label.items():
            best[label] = max(
                best.get(label, []), models, key=lambda each: sum(len(p) for p, _ in each)
            )
    return {
        label: [ObjectModel(build_index(*model)) for model in models]
        for label, models in best.items()
    }


class RegionVerifier:
    """Scores models on one region. `image` is the whole frame, with the user's mask."""

    def __init__(self, image: RgbdImage, region: Region, observations: Observations) -> None:
        import cv2

        self._intrinsics, self._support = image.intrinsics, region.support
        mask = image.mask
        if mask is None:
            mask = region.image.mask  # its window is then the whole frame
        self._mask = np.ascontiguousarray(mask).view(np.uint8)
        self.samples = convert_observations(np.ascontiguousarray(observations.rows[:, 0]))
        self._colours = compute_opponent_colours(self.samples)
        self._exposure = estimate_exposure(image.rgb)
        self._shape_samples = self.samples.copy()
        self._shape_samples[:, HUE : HUE + 3] = np.nan
        depth = np.where(image.depth > 0, image.depth, np.float32(np.inf))
        self._nearest_depth: Array = cv2.erode(depth, np.ones((5, 5), np.uint8))
        self._nearest_depth[self._nearest_depth > 1e30] = 0
        self._scores = np.empty(len(self.samples), np.float32)
        self._point_indices = np.empty(len(self.samples), np.int32)

    def rank_names(
        self,
        models: Mapping[int, Sequence[ObjectModel]],
        candidates: Array,
        earlier: Sequence[Placement],
    ) -> list[Placement]:
        """Return the best placement of each leading label, by descending score.

        `candidates` are rows of that port, and `earlier` is the previous result on this region.
        """
        coarse = [
            self._score_coarsely(int(label), model, pose)
            for label, pose in _select_proposals(candidates)[["label", "pose"]].tolist()
            for model in models.get(int(label), ())
        ]
        refined = [
            self._score_finely(placement)
            for group in _group_by_label(coarse)[:_FINALIST_COUNT]
            for placement in group[:2]
        ]
        leaders = [group[0] for group in _group_by_label([*earlier, *refined])]
        for rank, leader in enumerate(leaders[:_VARIED_COUNT]):
            if leader.score > leaders[0].score - _MAX_VARIATION_GAIN:
                leaders[rank] = self._vary_pose(leader)
        return _sort_by_score(leaders)

    def _vary_pose(self, placement: Placement) -> Placement:
        """Turn and slide the model, since shape leaves poses open that only texture decides."""
        if placement.is_varied:
            return placement
        pose = np.column_stack([placement.pose[:9].reshape(3, 3), placement.pose[9:]])
        varied = pose @ placement.model.variations
        poses = np.column_stack([varied[:, :, :3].reshape(-1, 9), varied[:, :, 3]])
        coarse = [self._score_coarsely(placement.label, placement.model, each) for each in poses]
        refined = map(self._score_finely, _sort_by_score(coarse)[:3])
        best, *others = _sort_by_score([placement, *refined])
        is_symmetric = any(
            other.score > best.score - _SYMMETRY_MARGIN
            and other.pose[:9] @ best.pose[:9] < _SAME_POSE_TRACE
            for other in others
        )
        return replace(best, is_varied=True, is_symmetric=is_symmetric)

    def _score_coarsely(self, label: int, model: ObjectModel, initial_pose: Array) -> Placement:
        pose = np.array(initial_pose, np.float32)
        score = self._fit_pose(model, _COARSE_PARAMS, self.samples[:_COARSE_SAMPLE_COUNT], pose)
        return Placement(label, model, pose, score)

    def _score_finely(self, placement: Placement) -> Placement:
        pose, model = placement.pose.copy(), placement.model
        score = self._fit_pose(model, _FINE_PARAMS, self._shape_samples, pose)
        is_on_model = self._scores > _MIN_SCORE_ON_MODEL
        expected = model.colours[self._point_indices[is_on_model]]
        score += score_colours(self._colours[is_on_model], expected, self._exposure)
        return Placement(placement.label, model, pose, score)

    def _fit_pose(
        self, model: ObjectModel, params: dict[str, Any], samples: Array, pose: Array
    ) -> float:
        """Refine `pose` in place, and return its score on `samples` and on the silhouette."""
        scores = self._scores[: len(samples)]
        warm_up_count = len(samples) // 2
        refine_pose(model.index, params, samples, warm_up_count, pose, scores, self._point_indices)
        contradicted_fraction, region_fraction = compare_silhouette(
            model.index,
            pose,
            self._nearest_depth,
            self._mask,
            self._intrinsics,
            self._support,
            _SILHOUETTE_TOLERANCE,
            _SILHOUETTE_POINTS_PER_SAMPLE * len(samples),
        )
        score = float(np.maximum(scores, _MIN_SAMPLE_SCORE).sum()) / len(samples)
        return score + _REGION_GAIN * region_fraction - _CONTRADICTION_COST * contradicted_fraction


def _sort_by_score(placements: Iterable[Placement]) -> list[Placement]:
    return sorted(placements, key=lambda placement: -placement.score)


def _select_proposals(candidates: Array) -> Array:
    """Return the used rows of the `candidates` port, without near duplicates."""
    rows = candidates[candidates["label"] >= 0]
    cells = np.rint(rows["pose"] * np.repeat([3, 40], [9, 3])) + 0.0
    _, first_indices = np.unique(np.column_stack([rows["label"], cells]), axis=0, return_index=True)
    return rows[np.sort(first_indices)]


def _group_by_label(placements: Sequence[Placement]) -> list[list[Placement]]:
    """Return a list for each label, in the order of their best scores."""
    groups: dict[int, list[Placement]] = {}
    for placement in _sort_by_score(placements):
        groups.setdefault(placement.label, []).append(placement)
    return list(groups.values())
