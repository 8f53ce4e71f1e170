"""The standalone classes, each with a function that drives it through a range of steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cases
import numpy as np
import signals
from hashing import hash_values
from signals import STEP_COUNT

from cortex import anomaly, htm, sparsey

INPUT_BITS = 64
FRAMES = signals.make_patterns((INPUT_BITS,), 16)
ACTIVE = [np.flatnonzero(frame) for frame in FRAMES]
SYMBOLS, SERIES, TIMES = signals.make_symbols(), signals.make_series(2), signals.make_times()
SEQUENCES = signals.draw_integers("sequences", 2**30, (60, 6, 24)).argsort(2, kind="stable") < 5


@dataclass(frozen=True)
class StandaloneCase:
    """`step(instance, index, learn)` and `inspect(instance)` return dicts of results by name."""

    create: Callable
    step: Callable
    inspect: Callable = lambda instance: {}

    def run_steps(self, instance, start=0, stop=STEP_COUNT):
        """Run the steps in [start, stop), and return {result name: list of values}."""
        results = {}
        for index in range(start, stop):
            if index in cases.EPISODE_STARTS and hasattr(instance, "reset"):
                instance.reset()
            learn = index not in cases.INFERENCE_STEPS
            for name, value in self.step(instance, index, learn).items():
                results.setdefault(name, []).append(value)
        return results

    def hash_steps(self, instance, start=0):
        """Run from step `start` to the end, and hash the results and the final attributes."""
        results = self.run_steps(instance, start)
        final = {f"final {name}": value for name, value in self.inspect(instance).items()}
        return hash_values(results | final)


def get_attributes(instance, *names):
    return {name: np.array(getattr(instance, name)) for name in names}


def step_mac(mac, index, learn):
    results = {"code": mac.step(ACTIVE[index], learn=learn)}
    if mac.model.stored_codes:
        results["code_id"] = mac.code_id
    names = "familiarity", "strict_familiarity", "hypotheses", "saturation", "frozen"
    return results | get_attributes(mac, *names)


def inspect_mac(mac):
    codes = mac.run(FRAMES[:20], learn=False)
    results = {"run": codes, "decode": mac.decode(codes)}
    if mac.recurrent:
        results["recall"] = mac.recall(FRAMES[0], steps=10)
    return results | ({"stored": mac.stored} if mac.model.stored_codes else {})


def step_sequence_memory(memory, index, learn):
    if index % 10:
        return {}
    cue = memory.learn(SEQUENCES[index // 10])
    noisy_cue = cue.copy()
    noisy_cue[cue.argmax()] = 0
    recalls = {"recall": memory.recall(cue, 6), "noisy recall": memory.recall(noisy_cue, 6)}
    return {"cue": cue, "saturation": memory.saturation} | recalls


def step_encoder(encoder, index, learn):
    if isinstance(encoder, htm.CategoryEncoder):
        value = f"category {SYMBOLS[index]}" if index % 2 else int(SYMBOLS[index])
    elif isinstance(encoder, htm.DateEncoder):
        value = float(TIMES[index] + 50_000 * index)
    elif isinstance(encoder, htm.CoordinateEncoder):
        value = SERIES[index].tolist()
    else:
        value = float(SERIES[index, 0])
    return {"encode": encoder.encode(value)}


def step_pooler(pooler, index, learn):
    return {"columns": pooler.step(ACTIVE[index], learn=learn)} | get_attributes(pooler, "overlaps")


def step_memory(memory, index, learn):
    memory.step(ACTIVE[index], learn=learn, external=[SYMBOLS[index - 1], 12 + index % 4])
    names = "active_cells", "winner_cells", "predictive_cells", "predicted", "active_segments"
    return get_attributes(memory, "anomaly", *names)


def inspect_memory(memory):
    segments = [int(segment) for cell in range(4 * INPUT_BITS) for segment in memory.segments(cell)]
    return {
        "cell_of": memory.cell_of(segments),
        "synapses": [array for segment in segments for array in memory.synapses(segment)],
        "predict": memory.predict([5, 12]),
    }


def step_sequence_predictor(predictor, index, learn):
    predictor.step(ACTIVE[index], learn=learn)
    return get_attributes(predictor, "expected", "predicted", "anomaly")


def step_gate(gate, index, learn):
    return {"inhibition": gate.step(ACTIVE[index], learn=learn)}


def get_chances(decoder):
    chances = decoder.chances
    return {"labels": np.array(list(chances)), "chances": np.array(list(chances.values()))}


def step_classifier(classifier, index, learn):
    results = {"predict": classifier.predict(ACTIVE[index])} | get_chances(classifier)
    if learn:
        classifier.learn(ACTIVE[index], f"label {SYMBOLS[index]}")
    return results


def step_predictor(predictor, index, learn):
    forecast = predictor.step(ACTIVE[index], float(SERIES[index, 0]), learn=learn)
    return {"forecast": forecast} | get_chances(predictor)


def step_likelihood(likelihood, index, learn):
    value = likelihood.step(float(SERIES[index, 0]) / 128, learn=learn)
    return {"likelihood": value, "score": likelihood.score}


def step_detector(detector, index, learn):
    score = detector.step(float(SERIES[index, 0]), float(TIMES[index]), learn=learn)
    return {"score": score} | {f"part {name}": part for name, part in detector.parts.items()}


def define_mac(recurrent=True, **params):
    params = cases.SPARSEY | {"q": 10, "k": 12} | params
    create = partial(sparsey.Mac, INPUT_BITS, recurrent=recurrent, seed=cases.SEED, **params)
    return StandaloneCase(create, step_mac, inspect_mac)


STANDALONE_CASES = {
    "Mac": define_mac(stored_codes=128),
    "Mac-decay": define_mac(decay=12),
    "Mac-not-recurrent": define_mac(recurrent=False, stored_codes=16),
    **{
        f"SequenceMemory-{rule}": StandaloneCase(
            partial(sparsey.SequenceMemory, features=24, k=10, seed=cases.SEED, rule=rule),
            step_sequence_memory,
            lambda memory: get_attributes(memory, "weights"),
        )
        for rule in ("thrifty", "1996")
    },
    **{
        f"Encoder-{name}": StandaloneCase(partial(cases.ENCODERS.get, name), step_encoder)
        for name in cases.ENCODERS
    },
    "SpatialPooler": StandaloneCase(
        partial(htm.SpatialPooler, (8, 8), seed=cases.SEED, **cases.POOLER | {"boost_strength": 2}),
        step_pooler,
        lambda pooler: get_attributes(pooler, "permanences", "boosts", "duty_cycles"),
    ),
    "TemporalMemory": StandaloneCase(
        partial(htm.TemporalMemory, INPUT_BITS, seed=cases.SEED, external=16, **cases.MEMORY),
        step_memory,
        inspect_memory,
    ),
    "SequencePredictor": StandaloneCase(
        partial(htm.SequencePredictor, INPUT_BITS, seed=cases.SEED, **cases.SEQUENCES),
        step_sequence_predictor,
    ),
    "AttentionGate": StandaloneCase(
        partial(htm.AttentionGate, INPUT_BITS, **cases.ATTENTION), step_gate
    ),
    "Classifier": StandaloneCase(
        partial(htm.Classifier, INPUT_BITS, **cases.DECODER), step_classifier
    ),
    "Predictor": StandaloneCase(
        partial(htm.Predictor, INPUT_BITS, steps=2, **cases.DECODER | {"resolution": 2.0}),
        step_predictor,
    ),
    "AnomalyLikelihood": StandaloneCase(
        partial(htm.AnomalyLikelihood, **cases.LIKELIHOOD), step_likelihood
    ),
    "AnomalyDetector": StandaloneCase(
        partial(anomaly.AnomalyDetector, **cases.DETECTOR), step_detector
    ),
}


def hash_standalone_case(name):
    case = STANDALONE_CASES[name]
    return case.hash_steps(case.create())
