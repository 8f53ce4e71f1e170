"""Monty's learning modules on recorded streams. `monty.py` runs this in Monty's own environment.

The settings are those of Monty's benchmarks, without the motor policy. No simulator, experiment
runner or logger is started.
"""

import json
import sys
import time
from collections import Counter

import numpy as np
import torch
from skimage.color import rgb2hsv
from tbp.monty.cmp import Message
from tbp.monty.context import RuntimeContext
from tbp.monty.frameworks.experiments.mode import ExperimentMode
from tbp.monty.frameworks.models.evidence_matching.burst_sampling import (
    BurstSamplingHypothesesUpdater,
)
from tbp.monty.frameworks.models.evidence_matching.learning_module import EvidenceGraphLM
from tbp.monty.frameworks.models.evidence_matching.model import MontyForEvidenceGraphMatching
from tbp.monty.frameworks.utils import sensor_processing
from tbp.monty.geometry import SurfacePoseVectors
from torch_geometric.data import Data

MIN_STEPS = 20
CONTEXT = RuntimeContext(rng=np.random.RandomState(0))


def create_module(index):
    module = EvidenceGraphLM(
        max_match_distance=0.01,
        tolerances={
            "patch": {"hsv": np.array([0.1, 0.2, 0.2]), "principal_curvatures_log": np.ones(2)}
        },
        feature_weights={"patch": {"hsv": np.array([2, 0.5, 0.5])}},
        x_percent_threshold=20,
        use_multithreading=False,
        hypotheses_updater_class=BurstSamplingHypothesesUpdater,
        hypotheses_updater_args={"max_nneighbors": 10},
    )
    module.learning_module_id = f"learning_module_{index}"
    return module


def extract_features(rows):
    """Monty expects a right-handed frame."""
    frames, curvature = rows[:, 3:12].reshape(-1, 3, 3).copy(), rows[:, 12:14]
    frames[:, 2] = np.cross(frames[:, 0], frames[:, 1])
    return {
        "pose_vectors": frames.reshape(-1, 9),
        "pose_fully_defined": np.abs(curvature[:, :1] - curvature[:, 1:]) >= 10,
        "on_object": np.ones((len(rows), 1)),
        "hsv": rows[:, 14:],
        "principal_curvatures_log": np.sign(curvature) * np.log1p(np.abs(curvature)),
    }


def create_percept(row):
    features = {name: values[0] for name, values in extract_features(row[None]).items()}
    morphology = {
        "pose_vectors": SurfacePoseVectors(features.pop("pose_vectors").reshape(3, 3)),
        "pose_fully_defined": bool(features.pop("pose_fully_defined")[0]),
        "on_object": float(features.pop("on_object")[0]),
    }
    return Message(row[:3].copy(), morphology, features, 1.0, True, "patch", "SM", True)


def learn_object(modules, name, rows):
    """Each distinct point becomes a node, as in the pretrained graphs that the benchmarks load."""
    for module, module_rows in zip(modules, rows.transpose(1, 0, 2), strict=True):
        module_rows = module_rows[~np.isnan(module_rows[:, 0])]
        module_rows = module_rows[np.unique(module_rows[:, :3], axis=0, return_index=True)[1]]
        features = {
            "node_ids": np.arange(len(module_rows))[:, None],
            **extract_features(module_rows),
        }
        boundaries = np.cumsum([0, *(values.shape[1] for values in features.values())]).tolist()
        graph = Data(
            x=torch.tensor(np.hstack([*features.values()]), dtype=torch.float),
            pos=torch.tensor(module_rows[:, :3], dtype=torch.float),
            norm=torch.tensor(module_rows[:, 3:6], dtype=torch.float),
            feature_mapping={key: boundaries[i : i + 2] for i, key in enumerate(features)},
        )
        model = module.graph_memory._initialize_model_with_graph(name, graph)
        module.graph_memory.models_in_memory[name] = {"patch": model}


def recognize_object(monty, rows):
    """By majority. When time runs out, each module's likeliest object counts, as in Monty."""
    modules, seconds = monty.learning_modules, 0.0
    for module in modules:
        module.set_experiment_mode(ExperimentMode.EVAL)
        module.reset_stm()
        module.fixme_reset_ground_truth({"object": "", "quat_rotation": [1, 0, 0, 0]})
    for step, row in enumerate(rows, 1):
        percepts = [
            None if np.isnan(module_row[0]) else create_percept(module_row) for module_row in row
        ]
        start_time = time.perf_counter()
        for module, percept in zip(modules, percepts, strict=True):
            if percept:
                module.matching_step(CONTEXT, [percept])
            module.add_lm_processing_to_buffer_stats(lm_processed=bool(percept))
        monty._vote()
        matched_modules = [
            module
            for module in modules
            if step > MIN_STEPS and module.update_terminal_condition() == "match"
        ]
        seconds += time.perf_counter() - start_time
        if 2 * len(matched_modules) > len(modules):
            break
    else:
        matched_modules = modules
    names = Counter(module._get_current_mlh()["graph_id"] for module in matched_modules)
    return {"name": names.most_common(1)[0][0], "steps": step, "seconds": seconds}


def sense_patch(depth, rgb, pose, intrinsics):
    """Return an observation from the functions that Monty's camera sensor module calls."""
    rows, columns = np.indices(depth.shape).reshape(2, -1)
    rays = np.column_stack([columns, rows, np.ones(depth.size)]) @ np.linalg.inv(intrinsics).T
    locations = (rays * depth.reshape(-1, 1)) @ pose[:3, :3].T + pose[:3, 3]
    cloud = np.column_stack([locations, depth.ravel() > 0])
    centre = len(depth) // 2
    centre_index = centre * len(depth) + centre
    if not cloud[centre_index, 3]:
        return np.full(17, np.nan)
    normal, _ = sensor_processing.surface_normal_total_least_squares(
        cloud, centre_index, -pose[:3, 2]
    )
    k1, k2, *directions, is_valid = sensor_processing.principal_curvatures(
        cloud, centre_index, normal
    )
    row = np.hstack([locations[centre_index], normal, *directions, k1, k2])
    return np.append(row, rgb2hsv(rgb[centre, centre])) if is_valid else np.full(17, np.nan)


def recognize_patches(monty, streams):
    images = [streams[key] for key in ("depths", "colours", "poses")]
    intrinsics = streams["intrinsics"]
    start_time = time.perf_counter()
    rows = [
        [sense_patch(*patch, intrinsics) for patch in zip(*step, strict=True)]
        for step in zip(*images, strict=True)
    ]
    sensing_seconds = (time.perf_counter() - start_time) / len(rows)
    result = recognize_object(monty, np.array(rows))
    return result | {"seconds": result["seconds"] + sensing_seconds * result["steps"]}


def main(path):
    streams = np.load(path)
    module_count = streams["train"].shape[2]
    modules = [create_module(index) for index in range(module_count)]
    vote_senders = (
        [[j for j in range(module_count) if j != i] for i in range(module_count)]
        if module_count > 1
        else None
    )
    monty = MontyForEvidenceGraphMatching(
        [], modules, None, {}, [[]] * module_count, None, vote_senders, MIN_STEPS, 3, 1000
    )
    for name, rows in zip(streams["names"].tolist(), streams["train"], strict=True):
        learn_object(modules, name, rows.astype(float))
    if "depths" in streams:
        print(json.dumps(recognize_patches(monty, streams)))
    for rows in streams["test"]:
        print(json.dumps(recognize_object(monty, rows.astype(float))), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
