"""The layout and validation of the state of evidence modules."""

from typing import Any

import numpy as np

from cortex.errors import StateError
from cortex.kernels.evidence import CONSTANTS, HYPOTHESIS_DTYPE, REGISTERS_DTYPE
from cortex.models.evidence.points import FIELD_COUNT, LOCATION
from cortex.protocol import Array, State
from cortex.protocol.state import check_state_layout, check_state_range

MAX_MODELS = CONSTANTS.ID_COUNT // 2  # so that a random draw soon finds an unused id
# A row of the state entry "models". `unit` is the private id.
MODEL_DTYPE = np.dtype(
    [("unit", "i8"), ("label", "i8"), ("point_count", "i8"), ("cell_nanometres", "i8")]
)
# While learning is off, the last rows of the state entry "visit" hold what the last learning step
# knew about the visit. `marker` is NaN, which no sample's location is.
SUSPENSION_DTYPE = np.dtype(
    {
        "names": ["marker", "has_ended", "best_model", "pose", "registers"],
        "formats": ["f4", "i4", "i4", ("f4", CONSTANTS.POSE_WIDTH), REGISTERS_DTYPE],
    }
)
SUSPENSION_ROW_COUNT = SUSPENSION_DTYPE.itemsize // (4 * FIELD_COUNT)
_MODEL_WIDTH = MODEL_DTYPE.itemsize // 8
_MAX_COORDINATE = 1e9  # metres; the kernel accepts no input beyond 1e5
_FAMILY = "evidence"


def view_records(rows: Array, dtype: np.dtype[np.void]) -> Array:
    """Return a structured view with one record for each row of a C-contiguous array."""
    return rows.view(dtype)[..., 0]


def create_state(module_count: int) -> State:
    registers = np.zeros(module_count, REGISTERS_DTYPE)
    registers["visit_label"] = -1
    registers["draft_index"] = CONSTANTS.NO_DRAFT
    hypotheses = np.zeros((module_count, CONSTANTS.MAX_HYPOTHESES, 1), HYPOTHESIS_DTYPE)
    return {
        "models": [np.zeros((0, _MODEL_WIDTH), np.int64) for _ in range(module_count)],
        "points": [np.zeros((0, FIELD_COUNT), np.float32) for _ in range(module_count)],
        "visit": [np.zeros((0, FIELD_COUNT), np.float32) for _ in range(module_count)],
        "registers": registers.view(np.int32).reshape(module_count, -1),
        "hypotheses": hypotheses.view(np.float32),
        "recent": np.zeros((module_count, CONSTANTS.HISTORY_LENGTH, FIELD_COUNT), np.float32),
        "counts": np.zeros((module_count, CONSTANTS.STATUS_COUNT), np.int64),
    }


def find_suspension(visit: Array) -> Any:
    """Return a view of the `SUSPENSION_DTYPE` record at the end of `visit`, or None."""
    rows = visit[-SUSPENSION_ROW_COUNT:]
    if len(rows) < SUSPENSION_ROW_COUNT or not np.isnan(rows[0, 0]):
        return None
    return rows.reshape(-1).view(SUSPENSION_DTYPE)[0]


def check_module_state(state: dict[str, Any], module_index: int) -> None:
    """Raise `StateError` for a model or a visit that the kernel cannot index with.

    The module's variable-length entries are made contiguous and writable.
    """
    layouts = [
        ("models", "int64", _MODEL_WIDTH),
        ("points", "float32", FIELD_COUNT),
        ("visit", "float32", FIELD_COUNT),
    ]
    for key, dtype, width in layouts:
        check_state_layout(_FAMILY, key, state[key][module_index], dtype, (None, width))
    for key in ("models", "visit"):
        state[key][module_index] = np.require(state[key][module_index], requirements=("C", "W"))
    models = view_records(state["models"][module_index], MODEL_DTYPE)
    registers = view_records(state["registers"], REGISTERS_DTYPE)[module_index]
    points, visit = state["points"][module_index], state["visit"][module_index]
    if (suspension := find_suspension(visit)) is not None:
        visit = visit[:-SUSPENSION_ROW_COUNT]
        registers = suspension["registers"]
        if suspension["best_model"] != -1:
            _check_model_indices("visit", np.array([suspension["best_model"]]), models)
    _check_models(models, len(points), int(registers["draft_index"]))
    _check_registers(registers, len(visit))
    for key, locations in [
        ("points", points[:, LOCATION]),
        ("visit", visit[: registers["visit_length"], LOCATION]),
        ("registers", registers["draft_origin"]),
    ]:
        check_state_range(_FAMILY, key, "coordinate", locations, -_MAX_COORDINATE, _MAX_COORDINATE)


def check_hypotheses(state: dict[str, Any], module_index: int, models: Array, visit: Array) -> None:
    """Raise `StateError` unless the registers and hypotheses agree with `models` and `visit`."""
    registers = view_records(state["registers"], REGISTERS_DTYPE)[module_index]
    _check_registers(registers, len(visit))
    _check_models(models, int(models["point_count"].sum()), int(registers["draft_index"]))
    hypotheses = view_records(state["hypotheses"][module_index], HYPOTHESIS_DTYPE)
    model_indices = hypotheses["model_index"][: registers["hypothesis_count"]]
    _check_model_indices("hypotheses", model_indices, models)


def _check_model_indices(key: str, model_indices: Array, models: Array) -> None:
    is_valid = np.isin(model_indices, np.flatnonzero(models["point_count"]))
    if not is_valid.all():
        problem = f"model index {model_indices[~is_valid][0]:g} is not that of a learned model"
        raise StateError(_FAMILY, key, problem)


def _check_models(models: Array, point_count: int, draft_index: int) -> None:
    check_state_range(_FAMILY, "models", "model count", len(models), 0, MAX_MODELS + 1)
    sizes = models["point_count"]
    for quantity, values, start, stop in [
        ("point count", sizes, 0, CONSTANTS.MAX_POINTS + 1),
        ("id", models["unit"], 0, CONSTANTS.ID_COUNT),
        ("label", models["label"], -(2**31), 2**31),
        ("cell size", models["cell_nanometres"][sizes > 0], 1, np.inf),
    ]:
        check_state_range(_FAMILY, "models", quantity, values, start, stop)
    if sizes.sum() != point_count:
        problem = f'it has {point_count} rows, but "models" counts {sizes.sum()} points'
        raise StateError(_FAMILY, "points", problem)
    if draft_index >= 0 and draft_index != len(models) - 1:
        problem = f"draft index {draft_index} is not the last of {len(models)} models"
        raise StateError(_FAMILY, "registers", problem)
    empty_indices = np.flatnonzero(sizes == 0).tolist()
    draft_indices = [draft_index] if draft_index >= 0 else []
    if empty_indices != draft_indices:
        problem = f"models {empty_indices} have no points, but the drafts are {draft_indices}"
        raise StateError(_FAMILY, "models", problem)


def _check_registers(registers: Any, visit_capacity: int) -> None:
    sample_count = int(registers["sample_count"])
    min_visit_length = 1 if registers["draft_index"] >= 0 else 0
    max_hypothesis_count = CONSTANTS.MAX_HYPOTHESES if sample_count > 0 else 0
    for name, minimum, maximum in [
        ("visit_length", min_visit_length, visit_capacity),
        ("hypothesis_count", 0, max_hypothesis_count),
        ("drawdown_length", 0, sample_count),
    ]:
        check_state_range(_FAMILY, "registers", name, registers[name], minimum, maximum + 1)
