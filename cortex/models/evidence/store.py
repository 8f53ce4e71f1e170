"""The object models of one module, and the merging of new samples into them.

A visit is the buffer of one object's samples, in the world's frame. It is merged when it ends,
because the model and the pose that explain it are known only then. A draft is a model that has an
id but no points, since its first visit has not ended.

While learning is off, an open visit is suspended. If it ends then, it is merged into a copy of the
models, which recognition uses and which enters the state at the next learning step.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_64_intdigest

from cortex.errors import InputError
from cortex.kernels.evidence import CONSTANTS, REGISTERS_DTYPE
from cortex.kernels.views import score_samples
from cortex.models.evidence.points import (
    FIELD_COUNT,
    LOCATION,
    PointBuffer,
    SurfaceIndex,
    build_index,
    merge_samples,
    transform_to_model,
)
from cortex.models.evidence.state import (
    MODEL_DTYPE,
    SUSPENSION_DTYPE,
    SUSPENSION_ROW_COUNT,
    check_hypotheses,
    check_module_state,
    find_suspension,
    view_records,
)
from cortex.protocol import Array

if TYPE_CHECKING:
    from cortex.models.evidence.params import Evidence

_MIN_VISIT_CAPACITY = 64
_MAX_VISIT_CAPACITY = 4 * CONSTANTS.MAX_POINTS
_MIN_UNMOVED_OVERLAP = 0.3
_VARIABLE_LENGTH_KEYS = ("models", "points", "visit")
_IDENTITY_POSE = np.array([1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0], np.float32)


class ModelStore:
    """One module's variable-length entries in the state of its group."""

    def __init__(
        self, params: Evidence, state: dict[str, Any], module_index: int, random_key: int
    ) -> None:
        self._params = params
        self._state = state
        self._module_index = module_index
        self._random_key = random_key
        self._registers = view_records(state["registers"], REGISTERS_DTYPE)[module_index]
        self._indexed_arrays: tuple[Array, Array] | None = None
        self._unpublished: dict[str, Array] = {}  # replaces state entries, by key
        self._merged_visit: Array | None = None  # the entry from which `_unpublished` derives
        self._point_buffer = PointBuffer()
        self.indexes: list[SurfaceIndex | None] = []  # per model; None for a draft
        self.model_indices = np.full(CONSTANTS.ID_COUNT, -1, np.int16)  # per private id

    @property
    def models(self) -> Array:
        """A view of the model table, with dtype `MODEL_DTYPE`."""
        return view_records(self._model_rows, MODEL_DTYPE)

    @property
    def points(self) -> Array:
        """The concatenated points of all models."""
        return self._get_entry("points")

    @property
    def visit(self) -> Array:
        """The visit's buffer, including its unused capacity."""
        return self._get_entry("visit")

    @property
    def _suspension(self) -> Any:
        return find_suspension(self._state["visit"][self._module_index])

    @property
    def _model_rows(self) -> Array:
        return self._get_entry("models")

    @property
    def _visit_samples(self) -> Array:
        return self.visit[: self._registers["visit_length"]]

    def refresh_indexes(self) -> None:
        """Validate the state, and rebuild the indexes if its arrays were replaced."""
        check_module_state(self._state, self._module_index)
        models, points, visit = (
            self._state[key][self._module_index] for key in _VARIABLE_LENGTH_KEYS
        )
        indexed = self._indexed_arrays
        is_current = indexed is not None and indexed[0] is models and indexed[1] is points
        has_ended = self._suspension is not None and self._suspension["has_ended"]
        if not is_current or self._merged_visit is not (visit if has_ended else None):
            self._unpublished, self._merged_visit = {}, None
            self._build_indexes()
            if has_ended:
                self.end_suspended_visit()
        check_hypotheses(self._state, self._module_index, self.models, self.visit)

    def suspend_visit(self, best_model: int, pose: Sequence[float]) -> None:
        """Record the arguments of `end_visit`, so that steps without learning cannot alter them."""
        if self._suspension is None:
            record = np.array(
                [(np.nan, False, best_model, pose, self._registers)], SUSPENSION_DTYPE
            )
            rows = record.view(np.float32).reshape(SUSPENSION_ROW_COUNT, FIELD_COUNT)
            self._set_entry("visit", np.concatenate([self.visit, rows]))

    def end_suspended_visit(self) -> None:
        """Merge the suspended visit into a copy of the models. The state keeps both unmerged."""
        suspension, registers = self._suspension, self._registers
        suspension["has_ended"] = True
        self._merged_visit = self.visit
        self._unpublished = {key: self._get_entry(key) for key in _VARIABLE_LENGTH_KEYS}
        misfit_count = registers["misfit_count"]
        for name in ("visit_length", "draft_index", "id_draw_count", "refutation_count"):
            registers[name] = suspension["registers"][name]
        registers["misfit_count"] = suspension["registers"]["misfit_count"]
        self.end_visit(int(suspension["best_model"]), suspension["pose"], 0)
        registers["misfit_count"] = misfit_count

    def resume_learning(self) -> bool:
        """Publish a visit that ended, or reopen a suspended one. Return whether there was one."""
        if (suspension := self._suspension) is None:
            return False
        if suspension["has_ended"]:
            entries, self._unpublished, self._merged_visit = self._unpublished, {}, None
            self._set_entry("visit", entries["visit"])
            self._set_models(entries["models"], entries["points"])
        else:
            self._registers["refutation_count"] = suspension["registers"]["refutation_count"]
            self._set_entry("visit", self.visit[:-SUSPENSION_ROW_COUNT])
        return True

    def _get_entry(self, key: str) -> Array:
        return self._unpublished.get(key, self._state[key][self._module_index])

    def _set_entry(self, key: str, array: Array) -> None:
        if self._unpublished:
            self._unpublished[key] = array
        else:
            self._state[key][self._module_index] = array

    def _build_indexes(self) -> None:
        model_points = np.split(self.points, np.cumsum(self.models["point_count"]))[:-1]
        cell_sizes = self.models["cell_nanometres"].tolist()
        self.indexes = [
            build_index(points, nanometres * 1e-9) if len(points) else None
            for points, nanometres in zip(model_points, cell_sizes, strict=True)
        ]
        self._set_models(self._model_rows, self.points)

    def grow_visit(self) -> None:
        """Double the visit's capacity or, at the maximum, merge its samples."""
        samples = self._visit_samples
        if len(samples) >= _MAX_VISIT_CAPACITY:
            samples, _ = merge_samples(samples, self._params.resolution)
        capacity = max(_MIN_VISIT_CAPACITY, min(2 * len(self.visit), _MAX_VISIT_CAPACITY))
        self._set_visit(samples, capacity)

    def start_draft(self) -> None:
        """Append a draft. Its origin is the world's if it is labelled, else its first location."""
        registers = self._registers
        label = int(registers["visit_label"])
        if len(self.models) >= self._params.max_models:
            if label >= 0:
                raise InputError(
                    f"cannot learn label {label}: the module has {len(self.models)} models; "
                    "raise max_models"
                )
            registers["draft_index"] = CONSTANTS.MODEL_LIMIT_REACHED
            return
        if label < 0 and not registers["refutation_count"]:
            # Samples from before the misfits may belong to other objects.
            misfits = self._visit_samples[-max(registers["misfit_count"], 1) :]
            self._set_visit(misfits, len(self.visit))
        registers["draft_index"] = len(self.models)
        registers["draft_origin"] = self.visit[0, LOCATION] if label < 0 else 0
        self.indexes.append(None)
        draft = np.zeros(1, MODEL_DTYPE)
        draft["unit"] = self._allocate_id(label)
        draft["label"] = label
        self._set_models(np.vstack([self._model_rows, draft.view(np.int64)]), self.points)

    def end_visit(self, best_model: int, pose: Sequence[float], keep_count: int) -> None:
        """Merge the visit into a model, except its last `keep_count` samples.

        `best_model` and `pose` are those of the best hypothesis; `best_model` is -1 without one.
        """
        registers = self._registers
        split_index = max(int(registers["visit_length"]) - keep_count, 1)
        samples, kept_samples = np.split(self._visit_samples, [split_index])
        assignment = self._assign_samples(best_model, np.array(pose, np.float32), samples)
        is_novel = (
            registers["visit_label"] >= 0 or 2 * registers["misfit_count"] >= self._params.patience
        )
        can_start_draft = (
            registers["draft_index"] == CONSTANTS.NO_DRAFT
            and len(self.models) < self._params.max_models
        )
        if assignment is None and is_novel and can_start_draft and not keep_count:
            self.start_draft()
            samples = self._visit_samples
        draft_index = int(registers["draft_index"])
        if assignment is None and draft_index >= 0:
            draft_pose = np.concatenate([_IDENTITY_POSE[:9], registers["draft_origin"]])
            assignment = draft_index, transform_to_model(samples, draft_pose)
        elif draft_index >= 0:  # an existing model explains the visit
            self.indexes.pop()
            self._set_models(self._model_rows[:-1], self.points)
        if assignment is not None:
            self._extend_model(*assignment)
        registers["draft_index"] = CONSTANTS.NO_DRAFT
        registers["refutation_count"] = 0
        self._set_visit(kept_samples, len(kept_samples))

    def _assign_samples(
        self, best_model: int, pose: Array, samples: Array
    ) -> tuple[int, Array] | None:
        """Return the model that explains `samples` and the samples in its frame, or None."""

        def compute_fit_mask(model_index: int, pose: Array) -> Array:
            params = self._params.get_kernel_params()
            return score_samples(self.indexes[model_index], params, pose, samples) > 0

        fit_indices = np.flatnonzero(compute_fit_mask(best_model, pose) if best_model >= 0 else [])
        overlap = len(fit_indices) / len(samples)
        label = self._registers["visit_label"]
        if label >= 0:
            # A new view of an object that has not moved may overlap its model only in part.
            has_label = (self.models["label"] == label) & (self.models["point_count"] > 0)
            for model_index in np.flatnonzero(has_label).tolist():
                unmoved_overlap = compute_fit_mask(model_index, _IDENTITY_POSE).mean()
                has_moved = overlap >= max(0.9, unmoved_overlap + 0.03)
                if unmoved_overlap >= _MIN_UNMOVED_OVERLAP and not has_moved:
                    return model_index, samples
        if not overlap or overlap < self._params.overlap:
            return None
        if label < 0:  # misfits at either end may belong to the previous or the next object
            samples = samples[fit_indices[0] : fit_indices[-1] + 1]
        return best_model, transform_to_model(samples, pose)

    def _extend_model(self, model_index: int, samples: Array) -> None:
        model_rows = self._model_rows.copy()
        models = view_records(model_rows, MODEL_DTYPE)
        model = models[model_index]
        start = models["point_count"][:model_index].sum()
        before, points, after = np.split(self.points, [start, start + model["point_count"]])
        cell_size = max(model["cell_nanometres"] * 1e-9, self._params.resolution)
        points, cell_size = merge_samples(np.concatenate([points, samples]), cell_size)
        model["point_count"] = len(points)
        model["cell_nanometres"] = round(cell_size * 1e9)
        # The rounded size, so that a loaded state gets the same index.
        self.indexes[model_index] = build_index(points, int(model["cell_nanometres"]) * 1e-9)
        if len(before) == len(self.points):
            self._set_models(model_rows, self._point_buffer.append_rows(self.points, points))
        else:
            self._set_models(model_rows, np.concatenate([before, points, after]))

    def _set_visit(self, samples: Array, capacity: int) -> None:
        visit = np.zeros((capacity, FIELD_COUNT), np.float32)
        visit[: len(samples)] = samples
        self._set_entry("visit", visit)
        self._registers["visit_length"] = len(samples)

    def _set_models(self, model_rows: Array, points: Array) -> None:
        self._set_entry("models", model_rows)
        self._set_entry("points", points)
        if not self._unpublished:
            self._indexed_arrays = model_rows, points
        self.model_indices.fill(-1)
        self.model_indices[self.models["unit"]] = np.arange(len(model_rows))

    def _allocate_id(self, label: int) -> int:
        """Return an unused id: a random one or, with shared ids, the label or the model's index."""
        unit = CONSTANTS.ID_COUNT
        if self._params.voting.mode == "shared":
            unit = len(self.models) if label < 0 else label
        while unit >= CONSTANTS.ID_COUNT or self.model_indices[unit] >= 0:
            self._registers["id_draw_count"] += 1
            digest = xxh3_64_intdigest(b"%d" % self._registers["id_draw_count"], self._random_key)
            unit = digest % CONSTANTS.ID_COUNT
        return unit
