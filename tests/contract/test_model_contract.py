"""No result of a built-in model depends on window, instruction set, save and load, or placement.

Each variant must reproduce golden_hashes.json: every port at every step, and the final state.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cases import (
    CASE_NAMES,
    CHECKPOINT_STEP,
    EPISODE_STARTS,
    INFERENCE_STEPS,
    concatenate_ports,
    get_case,
    get_ports,
    hash_simulation,
    merge_cases,
    run_steps,
)
from hashing import GOLDEN_HASHES_PATH, assert_hashes_equal, load_hashes
from signals import STEP_COUNT

import cortex
from cortex.protocol.model import BUILT_IN_MODELS, find_model

UNSUPPORTED_EXIT_CODE = 77
SIMD_PROGRAM = f"""
import json, sys
import cortex
sys.path.insert(0, sys.argv[1])
try:
    from cases import CASE_NAMES, run_case
    from standalone_cases import STANDALONE_CASES, hash_standalone_case
except cortex.CortexError as error:
    print(error, file=sys.stderr)
    sys.exit({UNSUPPORTED_EXIT_CODE} if "CORTEX_SIMD" in str(error) else 1)
hashes = {{name: run_case(name)[1] for name in CASE_NAMES}}
hashes |= {{name: hash_standalone_case(name) for name in STANDALONE_CASES}}
modules = [module for name, module in sys.modules.items() if name.startswith("cortex.")]
print(json.dumps([hashes, [str(module.__file__) for module in modules], "ray" in sys.modules]))
"""


def list_built_in_models():
    return set(map(find_model, BUILT_IN_MODELS))


def assert_matches_golden_hashes(name, sim, ports):
    hashes = hash_simulation(sim, ports) | {"digest": sim.digest}
    assert_hashes_equal(hashes, load_hashes(GOLDEN_HASHES_PATH)[name])


def test_every_built_in_model_has_a_case():
    covered = {type(level.model) for name in CASE_NAMES for level in get_case(name).levels}
    assert covered == list_built_in_models()


@pytest.mark.parametrize("name", CASE_NAMES)
def test_window_does_not_change_results(name):
    case = get_case(name)
    for window in (1, 7, 256):
        with cortex.Simulator(case.build_network(), window=window) as sim:
            assert_matches_golden_hashes(name, sim, run_steps(sim, case))


@pytest.mark.parametrize("name", CASE_NAMES)
def test_single_steps_equal_a_run(name):
    case, steps = get_case(name), []
    with cortex.Simulator(case.build_network()) as sim:
        for index in range(STEP_COUNT):
            if index in EPISODE_STARTS:
                sim.reset()
            frame = {source: frames[index] for source, frames in case.frames.items()}
            steps.append(get_ports(sim.step(frame, learn=index not in INFERENCE_STEPS)))
        ports = {key: np.stack([step[key] for step in steps]) for key in steps[0]}
        assert_matches_golden_hashes(name, sim, ports)


@pytest.mark.parametrize("name", CASE_NAMES)
def test_save_and_load_in_mid_episode_do_not_change_results(name, tmp_path):
    case, parts = get_case(name), []
    sim = cortex.Simulator(case.build_network())
    for stop in (CHECKPOINT_STEP, INFERENCE_STEPS.start + 15):  # learning, then inference
        with sim:
            parts.append(run_steps(sim, case, sim.steps, stop))
            sim.save(tmp_path)
        sim = cortex.Simulator.load(tmp_path)
    with sim:
        parts.append(run_steps(sim, case, sim.steps))
        assert_matches_golden_hashes(name, sim, concatenate_ports(parts))


@pytest.mark.parametrize("simd", ["baseline", "avx2", "avx512"])
def test_instruction_set_does_not_change_results(simd, tmp_path):
    process = subprocess.run(
        [sys.executable, "-c", SIMD_PROGRAM, str(Path(__file__).parent)],
        env=os.environ | {"CORTEX_SIMD": simd},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    if process.returncode == UNSUPPORTED_EXIT_CODE and simd != "baseline":
        pytest.skip(process.stderr)
    assert process.returncode == 0, process.stderr
    hashes, module_paths, is_ray_imported = json.loads(process.stdout)
    assert any(simd in path for path in module_paths), f"no {simd} kernel was imported"
    assert not is_ray_imported
    for name, expected in load_hashes(GOLDEN_HASHES_PATH).items():
        assert_hashes_equal(hashes[name], expected)


@pytest.mark.usefixtures("ray_instance")
def test_placement_does_not_change_results(tmp_path):
    """All cases share one network, which moves from two actors to this process and back."""
    case = merge_cases(CASE_NAMES)
    with cortex.Simulator(case.build_network(), actors=2) as sim:
        assert len(set(sim.actors)) == 2
        parts = [run_steps(sim, case, stop=CHECKPOINT_STEP)]
        sim.save(tmp_path)
    with cortex.Simulator.load(tmp_path, actors=0) as sim:
        parts.append(run_steps(sim, case, sim.steps, CHECKPOINT_STEP + 10))
        sim.save(tmp_path)
    with cortex.Simulator.load(tmp_path, actors=2) as sim:
        parts.append(run_steps(sim, case, sim.steps))
        hashes = hash_simulation(sim, concatenate_ports(parts)) | {"digest": sim.digest}

    golden_hashes = [load_hashes(GOLDEN_HASHES_PATH)[name] for name in CASE_NAMES]
    expected = {key: value for each in golden_hashes for key, value in each.items()}
    with cortex.Simulator(case.build_network(), actors=0) as sim:
        run_steps(sim, case)
        expected["digest"] = sim.digest  # it covers the whole network, so no case has it
    assert_hashes_equal(hashes, expected)
