"""What the archives in tests/storage hold, and how each object continues after it is loaded."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import cases
import joblib
import numpy as np
import signals
from cases import CHECKPOINT_STEP, SEED
from hashing import hash_values
from standalone_cases import FRAMES, STANDALONE_CASES

import cortex
from cortex import anomaly, belief, evidence, htm, sparsey, voting

STORAGE_DIRECTORY = Path(__file__).parents[1] / "storage"
MODELS_ARCHIVE_PATH = STORAGE_DIRECTORY / "format-1-models.zip"
FAMILIES_ARCHIVE_PATH = STORAGE_DIRECTORY / "format-1.zip"


@dataclass(frozen=True)
class StoredCase:
    """An object that is stored at each of `paths`, relative to the extracted archives.

    create: returns the object to store; None if it is in format-1.zip.
    hash_continuation: uses a loaded object, and returns the hashes of its results.
    load: the documented loader, for paths that end in neither .pickle nor .joblib.
    """

    paths: tuple[str, ...]
    create: Callable | None
    hash_continuation: Callable
    load: Callable | None = None

    def load_path(self, path):
        if path.suffix == ".pickle":
            return pickle.loads(path.read_bytes())
        return joblib.load(path) if path.suffix == ".joblib" else self.load(path)


def extract_archives(directory):
    """Extract format-1-models.zip into `directory`, and format-1.zip into its format-1/."""
    for path, subdirectory in ((MODELS_ARCHIVE_PATH, "."), (FAMILIES_ARCHIVE_PATH, "format-1")):
        with ZipFile(path) as archive:
            archive.extractall(directory / subdirectory)


def get_pickle_paths(name):
    return f"pickles/{name}.pickle", f"pickles/{name}.protocol-2.pickle"


def hash_run(sim, ports):
    return cases.hash_simulation(sim, ports) | {"digest": sim.digest}


def create_simulator(name):
    case = cases.get_case(name)
    sim = cortex.Simulator(case.build_network())
    cases.run_steps(sim, case, stop=CHECKPOINT_STEP)
    return sim


def continue_simulator(name, sim):
    return hash_run(sim, cases.run_steps(sim, cases.get_case(name), CHECKPOINT_STEP))


def create_standalone(name):
    case = STANDALONE_CASES[name]
    instance = case.create()
    case.run_steps(instance, stop=CHECKPOINT_STEP)
    return instance


def create_mac_after_recall():
    """`Mac.recall` caches an object that shares the mac's weights, and a pickle includes it."""
    mac = create_standalone("Mac-decay")
    mac.recall(FRAMES[0], steps=3)
    return mac


def define_standalone(name):
    """The HTM classes and `AnomalyDetector` are stored with `save` as well as pickled."""
    owner = anomaly if name == "AnomalyDetector" else htm
    load = getattr(owner, name).load if hasattr(owner, name) else None
    paths = get_pickle_paths(name) + ((f"saved/{name}.htm",) if load else ())
    continuation = partial(STANDALONE_CASES[name].hash_steps, start=CHECKPOINT_STEP)
    return StoredCase(paths, partial(create_standalone, name), continuation, load)


def hash_model(model):
    """Run a level of `model` from its initial state."""
    builder, also = cases.CaseBuilder("model"), ()
    values = signals.make_series(2).astype(np.float32) / 128
    if isinstance(model, htm.Likelihood | anomaly.Detector):
        source = builder.add_input("values", values, (2,), "dense")
    else:
        source = builder.add_patterns((1, 128))
    if isinstance(model, htm.Decoder):
        also = (cortex.Subscription(builder.add_input("values", values, (2,), "dense")),)
    builder.add_level("L1", model, (1, 2), source, also=also)
    sim = cortex.Simulator(builder.case.build_network())
    return hash_run(sim, cases.run_steps(sim, builder.case))


def hash_steady(steady):
    return hash_model(htm.Memory(**cases.MEMORY | {"steady": steady}))


MODEL_FACTORIES = {
    "Pooler": partial(htm.Pooler, **cases.POOLER),
    "Memory": partial(htm.Memory, **cases.MEMORY),
    "Sequences": partial(htm.Sequences, **cases.SEQUENCES),
    "Attention": partial(htm.Attention, **cases.ATTENTION),
    "Decoder": partial(htm.Decoder, **cases.DECODER | {"steps": 1, "resolution": 1 / 64}),
    "Likelihood": partial(htm.Likelihood, **cases.LIKELIHOOD),
    "Detector": partial(anomaly.Detector, **cases.DETECTOR),
}


def get_observations(start, stop):
    rows = signals.load_observations()[0][start:stop]
    location, frame, curvature, hsv = np.split(rows, [3, 12, 14], axis=2)
    return evidence.Observations(location, frame.reshape(-1, 3, 3, 3), curvature, hsv)


def create_recognizer():
    recognizer = evidence.Recognizer(modules=3, seed=SEED, **cases.EVIDENCE | {"goals": True})
    for index, name in enumerate(["die", "bracket", 3]):
        recognizer.learn(name, get_observations(100 * index, 100 * index + 100))
    return recognizer


def continue_recognizer(recognizer):
    results = {}
    for start, stop in ((300, 350), (350, 400), (470, 510), (540, 600)):
        for vote in (True, False):
            match = recognizer.recognize(get_observations(start, stop), vote=vote)
            fields = "name", "guess", "steps", "rotation", "position", "symmetric"
            results[f"match {start} vote={vote}"] = [getattr(match, field) for field in fields]
    recognizer.learn("die", get_observations(300, 350))  # extends a model, from another pose
    recognizer.learn("block", get_observations(510, 600))
    trace = recognizer.trace(get_observations(300, 600))
    ports = {("modules", port): rows for port, rows in trace.ports.items()}
    return hash_values(results) | hash_run(recognizer.sim, ports)


def create_observer():
    params = cases.BELIEF | {"points": [40, 100]}
    observer = belief.Observer((8, 8), 2, SEED, patch=4, overlap=True, top_down=True, **params)
    return observer.discover(signals.make_movie()[0][:300], starts=range(0, 300, 25))


def continue_observer(observer):
    frames = signals.make_movie()[0][300:]
    causes, mask = observer.recognize(frames[:60]), np.tile(np.arange(8) < 4, (8, 1))
    results = {
        "recognize": causes,
        "predict": observer.predict(frames[:10], steps=3),
        "imagine": observer.imagine(int(causes[0]), steps=4),
        "fill_in": observer.fill_in(frames[:5], attend=mask),
    }
    observer.discover(frames, together=True)
    ports = cases.get_ports(observer.infer(frames[:60]))
    return hash_values(results) | hash_run(observer.sim, ports)


def create_agent():
    agent = belief.Agent("FrozenLake-v1", SEED, discount=0.9, **cases.BELIEF).explore(steps=300)
    while agent.sim.age < 2:  # so that loading must replay the episode's actions
        agent.explore(steps=1)
    return agent


def continue_agent(agent):
    episodes = agent.explore(steps=200).act(episodes=3)
    results = {"rewards": [episode.reward for episode in episodes], "steps": agent.sim.steps}
    for level in ("senses", "motor"):
        results |= {f"{level} state {key}": x for key, x in agent.sim.state(level).items()}
    return hash_values(results) | {"digest": agent.sim.digest}


RECALL_FRAMES = signals.draw_flags("recall", 15, (8, 12, 12))


def create_recall_simulator():
    model = sparsey.Sparsey(**cases.SPARSEY | {"k": 32})
    levels = [
        cortex.Level("L1", model, (2, 2), lateral=1, top_down=True),
        cortex.Level("L2", model, lateral=0),
    ]
    sim = cortex.Simulator(cortex.Network(cortex.Input("pixels", (12, 12)), levels, seed=SEED))
    sim.run(RECALL_FRAMES)
    return sim


def hash_recaller(sim):
    """A `Recaller` has no file of its own: it is built from a loaded simulator."""
    recaller = sparsey.Recaller(sim, threshold=0.8)
    codes = sim.run(RECALL_FRAMES, learn=False, starts=[0])["L2"].codes
    recalled = recaller.recall(RECALL_FRAMES[0], steps=8)
    return hash_values({"recall": recalled, "decode": recaller.decode("L2", codes)})


def make_views(kind, start, stop):
    """Return an `Ensemble`'s views of the samples in [start, stop)."""
    symbols = signals.make_symbols()

    def make_view(name, *shape):
        centres = signals.draw_integers(f"centres {name}", 1024, (12, *shape))
        noise = signals.draw_integers(f"noise {name}", 2**16, (len(symbols), *shape)) / 256
        return (centres[symbols] + noise)[start:stop]

    views = {"a": make_view("a", 6), "b": make_view("b", 4)}
    views["b"][::13, 1] = np.nan
    if kind == "streams":
        return {name: voting.Stream(values, rate=8) for name, values in views.items()}
    if kind == "sparse":
        return views | {"b": FRAMES[start:stop], "silent": np.full((stop - start, 2), np.nan)}
    return views | {"clips": make_view("clips", 8, 2)}


def create_ensemble(kind=None):
    ensemble = voting.Ensemble(SEED, codes=16, q=4, k=32, candidates=4)
    return ensemble.fit(make_views(kind, 0, 240)) if kind else ensemble


def continue_ensemble(kind, ensemble):
    views = make_views(kind, 240, 320)
    predictions = {
        "votes": ensemble.predict(views, vote=True),
        "no votes": ensemble.predict(views, vote=False),
        "from a": ensemble.predict({"a": views["a"]}),
    }
    results = {f"{mode}: {name}": ids[name] for mode, ids in predictions.items() for name in views}
    return hash_values(results | {"link strengths": ensemble.links()["strength"].to_numpy()})


def fit_ensemble(ensemble):
    return continue_ensemble("dense", ensemble.fit(make_views("dense", 0, 240)))


IMAGES = (200 * signals.make_patterns((12, 12), 30)).astype(np.uint8)
IMAGE_LABELS = np.array(["a", "b", "c"])[signals.make_symbols() % 3]
# fmt: off
CLASSIFIER_PARAMS = {
    "sparsey": {
        "side": 6, "contrast": 0.11, "field": 4, "stride": 2, "q": 4, "k": 8, "freeze_at": 0.3,
        "familiar": 0.8,
    },
    "htm": {
        "grid": 2, "field": 0.6, "ink": 96, "columns": 40, "density": 0.1, "potential_share": 0.8,
        "increment": 0.01, "decrement": 0.01, "boost_strength": 3.0, "dropout": 0.0,
    },
    "belief": {
        "field": 6, "stride": 6, "points": 32, "groups": 6, "steps": 800, "radius": 0.25,
        "sigma": 0.15,
    },
}
# fmt: on


def create_classifier(model, is_fitted=True):
    params = CLASSIFIER_PARAMS[model]
    classifier = cortex.ImageClassifier(model, seed=SEED, params=params, ridge=0.1)
    return classifier.fit(IMAGES[:120], IMAGE_LABELS[:120]) if is_fitted else classifier


def continue_classifier(classifier):
    """Scores are left out, since the last bits of the read-out's weights may depend on BLAS."""
    features = classifier.transform(IMAGES[200:260])
    features = features if isinstance(features, np.ndarray) else features.toarray()
    return hash_values({"transform": features, "predict": classifier.predict(IMAGES[200:260])})


def fit_classifier(classifier):
    return continue_classifier(classifier.fit(IMAGES[:120], IMAGE_LABELS[:120]))


def continue_family(name, sim):
    """Continue a checkpoint of format-1.zip in mid-episode, with learning on and then off."""
    if name == "evidence":
        frames = signals.load_observations()[0][:120, :2]
    else:
        frames = signals.make_patterns(*((16, 16), 12) if name == "run" else ((1, 8), 50))[:120]
    results = sim.run(frames[:80], starts=[50]), sim.run(frames[80:], learn=False, starts=[10])
    return hash_run(sim, cases.concatenate_ports([cases.get_ports(each) for each in results]))


def continue_loop_predictor(predictor):
    expected, anomalies = [predictor.expected.copy()], []
    for symbol in [0, 1, 2, 0, 1, 2, 3, 3, 1] * 4:
        predictor.step(np.arange(20 * symbol, min(20 * symbol + 20, 64)))
        expected.append(predictor.expected.copy())
        anomalies.append(predictor.anomaly)
    return hash_values({"expected": expected, "anomaly": anomalies})


def define_stored_cases(network_names, standalone_names):
    """Return every `StoredCase` by name, with those of the named network and standalone cases."""
    load_simulator = cortex.Simulator.load
    stored = {name: define_standalone(name) for name in standalone_names}
    for name in network_names:
        functions = partial(create_simulator, name), partial(continue_simulator, name)
        stored[name] = StoredCase((f"networks/{name}",), *functions, load_simulator)

    load_agent = partial(belief.Agent.load, env="FrozenLake-v1")
    for name, *functions in (
        ("Recognizer", create_recognizer, continue_recognizer, evidence.Recognizer.load),
        ("Observer", create_observer, continue_observer, belief.Observer.load),
        ("Agent", create_agent, continue_agent, load_agent),
        ("Recaller", create_recall_simulator, hash_recaller, load_simulator),
    ):
        stored[name] = StoredCase((f"saved/{name}",), *functions)

    pickled = {name: (create, hash_model) for name, create in MODEL_FACTORIES.items()}
    pickled["Steady"] = partial(cases.make_steady, "attention"), hash_steady
    pickled["Mac-after-recall"] = create_mac_after_recall, stored["Mac-decay"].hash_continuation
    pickled["Ensemble-unfitted"] = create_ensemble, fit_ensemble
    for kind in ("dense", "sparse", "streams"):
        functions = partial(create_ensemble, kind), partial(continue_ensemble, kind)
        pickled[f"Ensemble-{kind}"] = functions
    pickled["ImageClassifier-unfitted"] = partial(create_classifier, "htm", False), fit_classifier
    for model in CLASSIFIER_PARAMS:
        pickled[f"ImageClassifier-{model}"] = partial(create_classifier, model), continue_classifier
    for name, functions in pickled.items():
        has_joblib = name in ("Ensemble-dense", "ImageClassifier-sparsey")
        joblib_paths = (f"pickles/{name}.joblib",) if has_joblib else ()
        stored[name] = StoredCase(get_pickle_paths(name) + joblib_paths, *functions)

    for name in ("sparsey", "voting", "htm", "belief", "evidence", "run"):
        path, continuation = f"format-1/{name}", partial(continue_family, name)
        stored[path] = StoredCase((path,), None, continuation, load_simulator)
    path = "format-1/loop.htm"
    stored[path] = StoredCase((path,), None, continue_loop_predictor, htm.SequencePredictor.load)
    return stored


def list_stored_cases():
    """Return the cases in the archives. Cases added after they were written have no file."""
    with ZipFile(MODELS_ARCHIVE_PATH) as archive:
        paths = archive.namelist()
    directories = {"/".join(path.split("/")[:2]) for path in paths}
    return define_stored_cases(
        [name for name in cases.CASE_NAMES if f"networks/{name}" in directories],
        [name for name in STANDALONE_CASES if f"pickles/{name}.pickle" in paths],
    )
