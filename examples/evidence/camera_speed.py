"""The time of a step, sensing included, beside Monty's on the same 64x64 patches and one thread.

    python examples/evidence/camera_speed.py --data YCB --objects 77 --peer-python PYTHON

PYTHON must have tbp-monty 0.55. Both systems run the first steps of an episode, with five modules.
Rendering is not timed.
"""

import time

import numpy as np
from common import create_parser, load_surfaces
from monty import run_monty

from cortex import evidence, sensors
from cortex.sensors.agents import Patches


def render_episode(agent, surface, step_count, rng):
    """Return the patches of a walk that always faces the surface."""
    walk = sensors.Rig(1).walk(surface, step_count, rng)
    poses = [
        sensors.look_at(location + agent.distance * frame[0], location)
        for location, frame in zip(walk.location[:, 0], walk.frame[:, 0], strict=True)
    ]
    return [agent.render_patches([surface], pose, rng) for pose in poses]


def main():
    parser = create_parser(__doc__, episodes=None)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--steps", type=int, default=10)
    args = parser.parse_args()
    rng, agent = np.random.default_rng(args.seeds), sensors.DistantAgent()
    (surfaces,) = load_surfaces(args, seeds=[0])
    names = [surface.name for surface in surfaces]
    surveys = [sensors.Rig(5).survey(surface, 1000, rng) for surface in surfaces]
    recognizer = evidence.Recognizer(5)
    for name, observations in zip(names, surveys, strict=True):
        recognizer.learn(name, observations)
    episode = render_episode(
        agent, surfaces[rng.integers(len(surfaces))].tumbled(rng), args.steps, rng
    )
    recognizer.trace(surveys[0][:1])  # binds the models
    recognizer.sim.reset()

    start_time = time.perf_counter()
    for patches in episode:
        recognizer.sim.step(evidence.inputs(agent.sense_patches(patches)), learn=False)
    cortex_seconds = (time.perf_counter() - start_time) / args.steps

    arrays = dict(zip(Patches._fields, map(np.stack, zip(*episode, strict=True)), strict=True))
    (result,) = run_monty(
        args.peer_python, names, surveys, [], intrinsics=agent.camera.intrinsics, **arrays
    )
    monty_seconds = result["seconds"] / result["steps"]
    print(f"cortex {1e3 * cortex_seconds:.2f} ms a step, Monty {1e3 * monty_seconds:.0f} ms a step")
    print(f"ratio {monty_seconds / cortex_seconds:.0f}x")


if __name__ == "__main__":
    main()
