"""Train agents on Gymnasium tasks by exploration, and compare them with a random policy."""

import argparse
from typing import NamedTuple

import gymnasium
import numpy as np
import pandas as pd

from cortex import belief


class Task(NamedTuple):
    env_options: dict
    exploration_steps: int
    can_terminate_in_failure: bool  # if so, only a positive last reward marks the goal

    def is_success(self, terminated, last_reward):
        return last_reward > 0 if self.can_terminate_in_failure else terminated


TASKS = {
    "FrozenLake8x8-v1": Task({"is_slippery": False}, 5_000, can_terminate_in_failure=True),
    "Taxi-v4": Task({}, 20_000, can_terminate_in_failure=False),
    "MountainCar-v0": Task({}, 100_000, can_terminate_in_failure=False),
}


def play_random_episode(task, env, seed):
    """Return whether one episode of random actions reaches the goal."""
    env.reset(seed=seed)
    env.action_space.seed(seed)
    while True:
        _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        if terminated or truncated:
            return task.is_success(terminated, reward)


def evaluate_task(task, env, seed, episode_count):
    with belief.Agent(env, seed) as agent:
        episodes = agent.explore(task.exploration_steps).act(episode_count)
    successes = [task.is_success(episode.terminated, episode.last_reward) for episode in episodes]
    random_seeds = range(seed * episode_count, (seed + 1) * episode_count)
    random_successes = [play_random_episode(task, env, random_seed) for random_seed in random_seeds]
    return {
        "agent": np.mean(successes),
        "agent steps": np.mean([episode.steps for episode in episodes]),
        "random": np.mean(random_successes),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--episodes", type=int, default=50)
    args = parser.parse_args()
    rows = []
    for name in args.tasks:
        task = TASKS[name]
        env = gymnasium.make(name, **task.env_options)
        for seed in args.seeds:
            rows.append({"task": name, **evaluate_task(task, env, seed, args.episodes)})
    print(pd.DataFrame(rows).groupby("task", sort=False).agg(["mean", "min"]).round(3).to_string())


if __name__ == "__main__":
    main()
