"""Objects and trained modules that the tests share."""

from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from cortex import evidence, sensors
from cortex.models.evidence.state import MODEL_DTYPE, view_records

NAMES = ("block", "bracket", "can", "snowman")
NOISE = sensors.Noise()
get_shape = cache(sensors.shape)


@cache
def survey_shape(name, modules):
    return sensors.Rig(modules).survey(get_shape(name), 900, seed=1)


def train_recognizer(modules=5, names=NAMES, **params):
    recognizer = evidence.Recognizer(modules, **params)
    for name in names:
        recognizer.learn(name, survey_shape(name, modules))
    return recognizer


def walk_shape(name, seed, modules=5, steps=80, **rig_params):
    """Return a new sampling of the shape in a random pose, and a noisy walk on it."""
    rng = np.random.default_rng(seed)
    placed = get_shape(name, 1).tumbled(rng, rng.normal(0, 0.3, 3))
    return placed, sensors.Rig(modules, noise=NOISE, **rig_params).walk(placed, steps, rng)


def compute_angle_degrees(a, b):
    return np.degrees(Rotation.from_matrix(a.T @ b).magnitude())


def run_unlabelled_half(sim, half_index):
    """Run half 0 or 1 of an unlabelled stream. The split is in the middle of an episode."""
    walks = [walk_shape(name, i, 3, 150)[1] for i, name in enumerate(["bracket", "can"] * 2)]
    rows = evidence.Observations.chain(walks).rows
    if half_index == 0:
        rows, starts = rows[:380], [0, 150, 300]
    else:
        rows, starts = rows[380:], [70]
    return sim.run(evidence.inputs(rows), starts=starts)["modules"].ports


def get_models(state):
    """Return each module's model table as a structured array."""
    return [view_records(rows, MODEL_DTYPE) for rows in state["models"]]
