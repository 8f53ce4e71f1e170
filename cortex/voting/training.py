"""Training the macs of an `Ensemble` on samples in random order."""

from collections.abc import Mapping

import numpy as np

from cortex.engine.recording import Record
from cortex.models.voting.voter import learn_links
from cortex.protocol import Array
from cortex.simulator import Simulator
from cortex.voting.batches import Encoders, iterate_batches
from cortex.voting.macs import LEVEL_NAME, CodeFinder, MacState, get_model

# Macs rate their senders by complete ballots, which only the simulator computes.
RATING_STEP_COUNT = 1024
_STEPS_PER_CHECK = 64  # between checks whether the macs are frozen
_OWN_IDS = Record(LEVEL_NAME, ports=("own_id",))


def train_macs(
    simulator: Simulator, encoders: Encoders, features: Mapping[str, Array], row_indices: Array
) -> Array:
    """Learn each of `row_indices` as an episode. Return the (rows, macs) ids; -1 in other rows.

    Once no mac can store a code, a step only counts links between the macs' best codes. Such steps
    bypass the simulator, with identical codes and links, except the last `RATING_STEP_COUNT`.
    """
    model = get_model(simulator.network)
    ids = np.full((len(next(iter(features.values()))), len(encoders)), -1, np.int32)
    has_input = [encoder is not None and name in features for name, encoder in encoders.items()]
    bypass_stop = len(row_indices) - RATING_STEP_COUNT
    finder = None
    state: MacState = {}
    step = 0
    is_start = np.ones(len(row_indices), bool)
    for frames, _ in iterate_batches(encoders, features, row_indices, is_start):
        while len(frames):
            if step < bypass_stop and finder is None and _is_frozen(simulator, sum(has_input)):
                state = simulator.state(LEVEL_NAME)
                finder = CodeFinder(model, state)
            if step >= bypass_stop:
                step_ids = _simulate_steps(simulator, frames)
            elif finder is None:
                step_ids = _simulate_steps(simulator, frames[:_STEPS_PER_CHECK])
            else:
                step_ids = finder.find_ids(frames[: bypass_stop - step])
                learn_links(model.voting, state["links"], step_ids)
                if step + len(step_ids) == bypass_stop:
                    simulator.set_state(LEVEL_NAME, {"links": state["links"]})
            ids[row_indices[step : step + len(step_ids)]] = step_ids
            step += len(step_ids)
            frames = frames[len(step_ids) :]
    return ids


def _is_frozen(simulator: Simulator, active_count: int) -> bool:
    """Return whether all `active_count` macs with input are frozen.

    A mac without input is frozen only if all are: it is either empty, or its limit was set to 0.
    """
    mac_count = simulator.network.modules
    return round(simulator.summary()[LEVEL_NAME]["frozen"] * mac_count) >= active_count


def _simulate_steps(simulator: Simulator, frames: Array) -> Array:
    result = simulator.run(frames, record=_OWN_IDS, starts=np.arange(len(frames)))
    return result[LEVEL_NAME].ports["own_id"].reshape(len(frames), -1)
