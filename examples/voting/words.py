"""Evidence modules and a mac that hears spoken words learn their links without labels.

    python examples/voting/words.py               # synthetic words
    python examples/voting/words.py --data FSDD   # the Free Spoken Digit Dataset's ten words

Each built-in shape has a word, which is spoken while the shape is shown. Afterwards a shape, seen
in a new pose and with noise, calls up its word, and an unheard recording calls up its shape.
Labels only pair shapes with recordings, and name the ids after training.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from digits import Dataset, read_spoken_digits

import cortex
from cortex import evidence, sensors, sparsey, voting

MODULE_COUNT = 3
SAMPLE_RATE = 8000
TEST_STEP_COUNT = 80
RECORDS = [cortex.Record("modules", ports=("object",)), cortex.Record("ear")]


def synthesize_words(word_count, rng, take_count=40):
    """Return a `Dataset` of three-tone words, with a random pitch, tempo and noise in each take."""
    tones = rng.uniform(300, 3000, (word_count, 3))
    labels = np.tile(np.arange(word_count), take_count)
    encoder = voting.AudioEncoder()
    rows = []
    for label in labels:
        frequencies = np.repeat(tones[label] * rng.normal(1, 0.03), rng.integers(600, 1000, 3))
        sound = np.sin(2 * np.pi * np.cumsum(frequencies) / SAMPLE_RATE)
        rows.append(encoder.word(rng.normal(sound, 0.1), SAMPLE_RATE))
    features = np.array(rows)
    is_test = np.arange(len(labels)) < len(labels) // 4
    return Dataset(features[~is_test], labels[~is_test], features[is_test], labels[is_test])


def build_network(port, code_count, seed):
    """Return evidence modules and a mac, in two levels that receive each other's votes."""
    # A shape that joins the model of a similar one shares its word, whereas a second model of one
    # shape is harmless. So a visit extends a model only if that explains nearly all of it.
    vision = evidence.network(MODULE_COUNT, seed, overlap=0.92)
    modules = vision.get_level("modules")
    modules = replace(modules, also=(*modules.also, cortex.Subscription("ear", "vote")))
    # A word has many codes, one for each way of saying it, and a shape links to all of them.
    model = sparsey.VotingSparsey(
        stored_codes=code_count, k=2 * code_count, voting={"fan": 64, "threshold": 0.002}
    )
    ear = cortex.Level("ear", model, source="sound", also=cortex.Subscription("modules", "vote"))
    sound = cortex.Input("sound", (1,), port.kind, port.width, port.size)
    return cortex.Network([*vision.inputs, sound], [modules, ear], seed)


class Learner:
    """A simulator of that network, and the encoder of its sounds."""

    def __init__(self, words, seed):
        recording_count = len(words.train_samples)
        port = voting.feature_port(min(recording_count // 4, 512))
        self.encoder = voting.FeatureEncoder(words.train_samples, port, seed)
        self.sim = cortex.Simulator(build_network(port, recording_count // 3, seed))

    def run_episode(self, observations=None, sounds=None, learn=False):
        """Present observations, one sound per step, or both. Return the recorded ports."""
        if observations is None:
            rows = np.full((len(sounds), MODULE_COUNT, 17), np.nan, np.float32)
        else:
            rows = observations.rows
        if sounds is None:
            sounds = np.full((len(rows), self.encoder.feature_count), np.nan)
        frames = evidence.inputs(rows) | {"sound": self.encoder(sounds)[:, None]}
        return self.sim.run(frames, learn, RECORDS, starts=[0])


def train(learner, shapes, words, step_count, rng, is_paired):
    """Return the names of the mac's codes, and of each module's models."""
    # A mac stores the first distinct inputs, so it first hears all words in random order.
    learner.run_episode(sounds=rng.permutation(words.train_samples), learn=True)
    rig = sensors.Rig(MODULE_COUNT)
    model_ids, model_labels = [], []
    for label in [*rng.permutation(len(shapes)), *rng.permutation(len(shapes))]:
        recordings = words.train_samples[(words.train_labels == label) | (not is_paired)]
        observations = rig.survey(shapes[label].tumbled(rng), steps=step_count, seed=rng)
        result = learner.run_episode(observations, rng.choice(recordings, step_count), learn=True)
        model_ids.append(result["modules"].object.reshape(step_count, MODULE_COUNT))
        model_labels.append(np.full(step_count, label))
    learner.run_episode(sounds=words.train_samples[:1], learn=True)  # ends the last visit
    code_ids = learner.run_episode(sounds=words.train_samples)["ear"].own_id.ravel()
    labels = np.concatenate(model_labels)
    model_names = [voting.majority_names(ids, labels) for ids in np.concatenate(model_ids).T]
    return voting.majority_names(code_ids, words.train_labels), model_names


def recall_words(learner, shapes, code_names, episode_count, rng):
    """Return the accuracy of the code that the silent mac emits at the end of an episode."""
    rig = sensors.Rig(MODULE_COUNT, noise=sensors.Noise())
    labels = np.tile(np.arange(len(shapes)), episode_count)
    walks = (rig.walk(shapes[label].tumbled(rng), TEST_STEP_COUNT, rng) for label in labels)
    code_ids = [learner.run_episode(walk)["ear"].code_id[-1].item() for walk in walks]
    return voting.accuracy(code_names, code_ids, labels)


def recall_shapes(learner, words, model_names):
    """Return the mean accuracy of the model to which each module translates the mac's code.

    A module without a sample has no hypothesis to output, so this reads its links.
    """
    code_ids = learner.run_episode(sounds=words.test_samples)["ear"].own_id.ravel()
    links = voting.links(learner.sim, "modules").query("sender_level == 'ear' and passes")
    accuracies = []
    for module, names in enumerate(model_names):
        module_links = links[links.module == module].sort_values("strength")
        strongest = dict(zip(module_links.sender_unit, module_links.unit, strict=True))
        model_ids = [strongest.get(code_id, -1) for code_id in code_ids]
        accuracies.append(voting.accuracy(names, model_ids, words.test_labels))
    return np.mean(accuracies)


def run_trial(words, seed, step_count=1000, episode_count=10, is_paired=True):
    """Return both accuracies. Unless `is_paired`, a shape is shown with random words."""
    rng = np.random.default_rng(seed)
    shapes = [sensors.shape(name) for name in list(sensors.SHAPES)[: words.train_labels.max() + 1]]
    learner = Learner(words, seed)
    with learner.sim:
        code_names, model_names = train(learner, shapes, words, step_count, rng, is_paired)
        return {
            "shape calls up word": recall_words(learner, shapes, code_names, episode_count, rng),
            "word calls up shape": recall_shapes(learner, words, model_names),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the data set's directory")
    parser.add_argument("--seeds", type=int, default=3, help="number of seeds")
    parser.add_argument("--unpaired", action="store_true", help="the control: speak random words")
    args = parser.parse_args()
    if args.data:
        words = read_spoken_digits(args.data)
    else:
        words = synthesize_words(len(sensors.SHAPES), np.random.default_rng(0))
    trials = [run_trial(words, seed, is_paired=not args.unpaired) for seed in range(args.seeds)]
    print((100 * pd.DataFrame(trials)).agg(["mean", "min", "max"]).T.round(1).to_string())


if __name__ == "__main__":
    main()
