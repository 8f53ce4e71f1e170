"""`MomentIndex` and its results, on codes that are written by hand."""

import pickle

import numpy as np
import pytest

from cortex import sparsey
from cortex.errors import ConfigError, InputError


def make_codes(*steps):
    """Return (steps, macs, 2) from one number per step and mac; -1 is an inactive mac."""
    return np.array(steps).reshape(len(steps), -1, 1).repeat(2, axis=2)


def find_codes(index, *steps, familiarity=0.9):
    codes = make_codes(*steps)
    return index.find(codes, np.full(codes.shape[:2], familiarity))


@pytest.fixture
def index():
    index = sparsey.MomentIndex()
    index.add(make_codes(0, 1, 2), "a")
    index.add(make_codes(3, 1, -1), "a", first_frame=3)
    index.add(make_codes(*range(4, 20)), "b", first_frame=100)
    return index


def test_a_code_maps_to_its_first_moment(index):
    table = find_codes(index, 1, 3, 5, 99, -1).table()
    assert table.source[:3].tolist() == ["a", "a", "b"]
    assert table.source[3:].isna().all()
    assert table.frame.tolist() == [1, 3, 101, -1, -1]
    assert table.is_known.tolist() == [True, True, True, False, False]
    assert table.confidence[3:].tolist() == [0, 0]


def test_confidence_follows_the_calibration():
    index = sparsey.MomentIndex(calibration=(0.6, 10))
    index.add(make_codes(0))
    confidences = [find_codes(index, 0, familiarity=value).confidence[0] for value in (0.5, 0.8)]
    np.testing.assert_allclose(confidences, 1 / (1 + np.exp([1, -2])), rtol=1e-5)


def test_several_macs_vote_and_their_exact_combination_is_found():
    index = sparsey.MomentIndex()
    index.add(make_codes([0, 0, 0], [1, 1, 1], [0, 1, 0], [2, 2, 2]))
    matches = find_codes(index, [0, 1, 0], [2, 1, 2], [-1, 2, -1])
    assert matches.moment.tolist() == [2, 3, 3]
    np.testing.assert_allclose(matches.familiarity, [0.9, 0.6, 0.9], rtol=1e-6)


def test_following_codes_stop_at_the_end_of_their_source(index):
    np.testing.assert_array_equal(index.get_following_codes(1), make_codes(2, 3, 1, -1))
    np.testing.assert_array_equal(index.get_following_codes(6, 2), make_codes(5, 6))
    assert not len(index.get_following_codes(21))
    with pytest.raises(ConfigError, match="moment 22 does not exist"):
        index.get_following_codes(22)


def test_a_clip_is_located_despite_wrong_frames(index):
    match = find_codes(index, 0, 9, 10, 19, 12, 12).locate_clip()
    assert (match.source, match.frame, match.is_known) == ("b", 104, True)
    assert not find_codes(index, 9, 10, 11, familiarity=0.1).locate_clip().is_known
    assert find_codes(index, 99, -1).locate_clip() == (None, -1, 0, False)


def test_one_chance_match_does_not_make_a_clip_known(index):
    assert not find_codes(index, 99, 98, 9, 97, 96).locate_clip().is_known


def test_copies_give_the_same_answers(index, tmp_path):
    index.save(tmp_path / "index")
    for copy in (sparsey.MomentIndex.load(tmp_path / "index"), pickle.loads(pickle.dumps(index))):
        copy.add(make_codes(50), "b", first_frame=116)
        assert find_codes(copy, 1, 5, 50).frame.tolist() == [1, 101, 116]
        np.testing.assert_array_equal(copy.get_following_codes(21), make_codes(50))


def test_an_empty_index_knows_nothing():
    empty = pickle.loads(pickle.dumps(sparsey.MomentIndex()))
    assert not find_codes(empty, 0).is_known.any()


@pytest.mark.parametrize("codes", [np.zeros((3, 2), int), np.zeros((3, 2, 2), int), [[[0.5, 1]]]])
def test_invalid_codes_are_rejected(index, codes):
    with pytest.raises(InputError):
        index.add(codes)
    assert len(index) == 22
