"""Mapping private ids to labels after training, for scoring. No module receives a label."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cortex.errors import InputError
from cortex.protocol import Array


def majority_names(ids: ArrayLike, labels: ArrayLike) -> dict[int, object]:
    """Map each id to the label that occurs with it most often.

    Parameters
    ----------
    ids : array_like of int, shape (samples,)
        One sensor's ids. Samples with -1 are ignored.
    labels : array_like, shape (samples,)
        The true labels. A tie goes to the smallest label.

    Returns
    -------
    dict of int to label
    """
    id_array, label_array = _validate_ids_and_labels(ids, labels)
    has_id = id_array >= 0
    classes, class_indices = np.unique(label_array[has_id], return_inverse=True)
    pairs, pair_counts = np.unique([id_array[has_id], class_indices], axis=1, return_counts=True)
    pair_ids, pair_classes = pairs
    order = np.lexsort((-pair_classes, pair_counts))  # the last pair of an id overwrites the others
    return dict(zip(pair_ids[order].tolist(), classes[pair_classes[order]].tolist(), strict=True))


def accuracy(names: dict[int, object], ids: ArrayLike, labels: ArrayLike) -> float:
    """Return the fraction of samples whose id maps to the true label.

    Parameters
    ----------
    names : dict of int to label
        The result of `majority_names`. An id that it lacks counts as an error.
    ids : array_like of int, shape (samples,)
        One sensor's ids.
    labels : array_like, shape (samples,)
        The true labels.

    Returns
    -------
    float
        From 0 to 1; 0 if there are no samples.
    """
    id_array, label_array = _validate_ids_and_labels(ids, labels)
    pairs = zip(id_array.tolist(), label_array.tolist(), strict=True)
    correct_count = sum(unit in names and names[unit] == label for unit, label in pairs)
    return correct_count / max(len(id_array), 1)


def compute_held_out_names(
    step_ids: Array, step_episodes: Array, episode_labels: Sequence[str], episode_ids: Sequence[int]
) -> list[str]:
    """Return, for each episode, the majority label of its id over the steps of all other episodes.

    The label "" marks an unlabelled episode, and in the result an id that no other episode labels.
    """
    step_counts = Counter(zip(step_ids.tolist(), step_episodes.tolist(), strict=True))
    label_counts: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for (unit, episode), step_count in step_counts.items():
        if unit >= 0 and episode_labels[episode]:
            label_counts[unit][episode_labels[episode]] += step_count
    names = []
    for episode, unit in enumerate(episode_ids):
        held_out_counts = Counter({episode_labels[episode]: step_counts[unit, episode]})
        other_counts = label_counts[unit] - held_out_counts
        names.append(max(sorted(other_counts), key=other_counts.__getitem__, default=""))
    return names


def score_episodes(
    labels: Sequence[str], names_by_sensor: Sequence[Sequence[str]]
) -> dict[str, list[Any]]:
    """Return the columns of episodes.csv that compare the sensors' most frequent name to `labels`.

    The confidence is the fraction of sensors that give that name. A tie goes to the first sensor.
    """
    label_counts = Counter(labels)
    columns: dict[str, list[Any]] = {"object": [], "answer": [], "verdict": [], "confidence": []}
    for label, *names in zip(labels, *names_by_sensor, strict=True):
        answer = max(filter(None, names), key=names.count, default="")
        if not label:
            verdict = ""
        elif answer:
            verdict = "correct" if answer == label else "wrong"
        else:  # names come from other episodes, so a label that occurs once is unknown
            verdict = "unmatched" if label_counts[label] > 1 else "rejected"
        confidence = round(names.count(answer) / len(names), 3) if answer else 0.0
        for column, value in zip(
            columns.values(), (label, answer, verdict, confidence), strict=True
        ):
            column.append(value)
    return columns


def _validate_ids_and_labels(ids: ArrayLike, labels: ArrayLike) -> tuple[Array, Array]:
    id_array = np.asarray(ids)
    label_array = np.asarray(labels)
    has_integers = id_array.size == 0 or id_array.dtype.kind == "i"
    if id_array.ndim != 1 or id_array.shape != label_array.shape or not has_integers:
        raise InputError(
            f"ids are {id_array.dtype} of shape {id_array.shape}, and labels have shape "
            f"{label_array.shape}; expected one signed integer for each label"
        )
    return id_array.astype(np.int64), label_array
