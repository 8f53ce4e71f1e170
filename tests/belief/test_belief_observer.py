"""Discovery, inference, attention, prediction and generation, on moving drawings."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from cortex import CortexError, ImageClassifier, belief

SHAPE = (24, 24)
FIGURES = belief.drawings(4, 9, seed=3)
HELD_OUT_MASK = np.outer(np.arange(16) % 4 == 2, np.arange(16) % 4 == 2)  # by position
MOVIE = belief.movie(FIGURES, 4000, SHAPE, avoid=HELD_OUT_MASK)


def compute_purity(groups):
    majority_counts = [np.bincount(MOVIE.objects[groups == group]).max() for group in set(groups)]
    return sum(majority_counts) / len(groups)


@pytest.fixture(scope="module")
def observer():
    return belief.Observer(SHAPE, points=[128, 512, 2048]).discover(MOVIE.frames, MOVIE.starts)


@pytest.fixture(scope="module")
def object_by_group(observer):
    objects = np.full(64, -1)
    objects[observer.recognize(MOVIE.frames)] = MOVIE.objects
    return objects


def test_groups_match_objects_at_held_out_positions(observer, object_by_group):
    assert compute_purity(observer.recognize(MOVIE.frames)) > 0.95
    objects = np.arange(4).repeat(16)
    positions = np.tile(np.argwhere(HELD_OUT_MASK), (4, 1))
    groups = observer.recognize(belief.place(FIGURES[objects], positions, SHAPE))
    assert (object_by_group[groups] == objects).mean() > 0.9


def test_levels_learn_in_one_pass_but_not_from_shuffled_frames():
    def train_and_score(frames):
        observer = belief.Observer(SHAPE, top_down=False)
        observer.discover(frames, MOVIE.starts, together=True)
        return compute_purity(observer.recognize(MOVIE.frames))

    assert train_and_score(MOVIE.frames) > 0.9
    assert train_and_score(np.random.default_rng(0).permutation(MOVIE.frames)) <= 0.4


def test_frozen_levels_are_unchanged_while_top_level_learns(observer, tmp_path):
    observer.save(tmp_path)
    new_movie = belief.movie(belief.drawings(6, 9, seed=3)[4:], 1000, SHAPE)
    with belief.Observer.load(tmp_path) as loaded:
        initial_states = {level: loaded.sim.state(level) for level in ("L1", "L2")}
        loaded.discover(new_movie.frames, new_movie.starts, levels=["L3"])
        for level, initial_state in initial_states.items():
            for key in ("patterns", "names", "group", "visits", "moves", "passes"):
                assert (loaded.sim.state(level)[key] == initial_state[key]).all()
        groups = loaded.recognize(new_movie.frames)
        assert set(groups[new_movie.objects == 0]).isdisjoint(groups[new_movie.objects == 1])
        assert compute_purity(loaded.recognize(MOVIE.frames)) > 0.95


def test_attention_selects_either_of_two_objects(observer, object_by_group):
    pairs = np.argwhere(~np.eye(4, dtype=bool))
    scenes = belief.place(FIGURES[pairs[:, 0]], [(3, 1)] * 12, SHAPE)
    scenes |= belief.place(FIGURES[pairs[:, 1]], [(11, 13)] * 12, SHAPE)
    left_mask = np.broadcast_to(np.arange(24) < 12, SHAPE)
    for side, mask in enumerate((left_mask, ~left_mask)):
        assert (object_by_group[observer.recognize(scenes, mask)] == pairs[:, side]).all()
    assert (observer.recognize(scenes, np.zeros(SHAPE)) == -1).all()


def test_prediction_beats_previous_frame_and_is_causal(observer):
    frames = belief.movie(FIGURES, 100, SHAPE, seed=1, avoid=HELD_OUT_MASK).frames
    predictions = observer.expect(frames)
    baseline_error = (frames[1:] != frames[:-1]).sum()
    assert ((predictions - frames)[1:] ** 2).sum() < 0.75 * baseline_error
    np.testing.assert_allclose(observer.predict(frames[:50], 3)[0], predictions[50], atol=1e-3)


def test_fill_in_beats_mean_image_and_restores_temporal_flags(observer):
    images = MOVIE.frames[::20]
    mask = np.broadcast_to(np.arange(24) // 4 != 3, SHAPE)
    filled = observer.fill_in(images, mask)
    baseline_error = ((MOVIE.frames.mean(0) - images)[:, ~mask] ** 2).sum()
    assert (filled[:, mask] == images[:, mask]).all()
    assert ((filled - images) ** 2).sum() < baseline_error
    assert observer.sim.state("L1")["temporal"].all()


def test_generated_movie_is_most_similar_to_its_cause(observer):
    templates = FIGURES / FIGURES.sum((1, 2), keepdims=True)
    for figure_index, cause in enumerate(observer.recognize(MOVIE.frames[50:400:100])):
        frames = observer.imagine(cause, 30)
        windows = np.lib.stride_tricks.sliding_window_view(frames, (9, 9), axis=(1, 2))
        similarities = np.einsum("tyxij,fij->ftyx", windows, templates)
        assert similarities.max(axis=(2, 3)).mean(axis=1).argmax() == figure_index
        assert (frames[0] != frames[-1]).any()


def test_infer_records_every_level_and_flags_change_of_object(observer):
    result = observer.infer(MOVIE.frames[:120])
    assert [recording.cause.shape[1] for recording in result.values()] == [36, 25, 1]
    assert result["L3"].anomaly[100] > 0.9
    assert np.median(result["L3"].anomaly) < 0.5


def test_labels_become_top_level_groups():
    frames, labels = MOVIE.frames[:400], 3 - MOVIE.objects[:400]
    observer = belief.Observer(SHAPE, 2, top_down=False).discover(frames, labels=labels)
    assert (observer.recognize(frames) == labels).mean() > 0.98


def test_untrained_observer_returns_no_group_and_blank_frames():
    observer = belief.Observer(SHAPE)
    assert (observer.recognize(MOVIE.frames[:2]) == -1).all()
    assert not observer.predict(MOVIE.frames[:2]).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda observer: observer.recognize(MOVIE.frames[0]), r"expected \(steps, 24, 24\)"),
        (lambda observer: observer.recognize(MOVIE.frames[:2] * 255), "threshold"),
        (lambda observer: observer.recognize(MOVIE.frames[:2], MOVIE.frames[:3]), "3 masks for 2"),
        (lambda observer: observer.imagine(63), "no cause 63"),
        (lambda observer: observer.discover(MOVIE.frames[:2], levels="L4"), "unknown level"),
        (lambda _: belief.Observer(SHAPE, grey=True).infer(MOVIE.frames * 255), "divide"),
        (lambda _: belief.Observer(SHAPE, top_down=False).expect(MOVIE.frames), "top_down"),
        (lambda _: belief.movie(FIGURES, 5, (8, 8)), "do not fit"),
    ],
)
def test_invalid_argument_is_rejected(observer, call, message):
    with pytest.raises(CortexError, match=message):
        call(observer)


def test_classifier_recognizes_digits():
    digits = load_digits()
    classifier = ImageClassifier("belief", params={"steps": 20_000, "field": 4, "stride": 1})
    classifier.fit(digits.images[:1200], digits.target[:1200])
    assert classifier.score(digits.images[1200:], digits.target[1200:]) > 0.9
