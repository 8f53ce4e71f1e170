"""Migration of pickles from format 1, which hold each object's attributes, to saved records.

The attribute names on the right-hand sides are those of that release.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Fields = dict[str, Any]


class PickledObject:
    """Receives the constructor arguments or attributes of an internal class of format 1."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


def migrate_pickled_state(kind: str, state: Any) -> Fields:
    """Return the fields of the record for a `kind` whose pickle holds `state`."""
    if isinstance(state, PickledObject):
        return _migrate_htm_module(state)
    return _MIGRATIONS[kind](state)


def _migrate_htm_module(saved: PickledObject) -> Fields:
    names = ("kind", "model", "params", "layout", "seed", "state", "extra", "format")
    fields = dict(zip(names, saved.arguments, strict=True))
    return fields | {"layout": vars(fields["layout"])}


def _migrate_mac(old: Fields) -> Fields:
    runner = old["_solo"]
    return {
        "params": old["model"].to_table(),
        "inputs": old["inputs"],
        "recurrent": old["recurrent"],
        "seed": old["seed"],
        "runner": {
            "step_count": runner._step,
            "age": runner._age,
            **_split_state(runner.group.state),
            "outputs": {port: rows[runner._row] for port, rows in runner._window.outputs.items()},
        },
    }


def _migrate_sequence_memory(old: Fields) -> Fields:
    fields = {name: old[name] for name in ("features", "k", "seed", "rule")}
    return fields | {"weights": old["_weights"], "load": old["_load"], "step_count": old["_clock"]}


def _migrate_catalog(old: Fields) -> Fields:
    return {"names": old["names"], "chunks": old["_parts"], "start_rows": old["_starts"]}


def _migrate_recaller(old: Fields) -> Fields:
    actors, cluster = old["_place"]
    return {"snapshot": _migrate_snapshot(old["_trained"]), "actors": actors, "cluster": cluster}


def _migrate_feature_encoder(old: Fields) -> Fields:
    return {
        "port": old["port"].to_table(),
        "feature_count": old["features"],
        "used_columns": old["_used"],
        "curves": old["_spread"]._maps,
        "landmarks": old["_landmarks"],
        "neighborhood_sizes": old["_reaches"],
        "inlier_distance": old["_usual"],
    }


def _migrate_ensemble(old: Fields) -> Fields:
    settings = {name: old[name] for name in ("seed", "codes", "step", "actors", "cluster")}
    fields: Fields = {"settings": settings | old["params"]}
    if old["sensors"]:
        fields["fitted_step"] = old["fitted_step"]
        fields["snapshot"] = _migrate_snapshot(old["_trained"])
        fields["sensors"] = [
            {
                "name": name,
                "view_format": old["_forms"][name],
                "is_pooled": old["_pooled"][name],
                "encoder": old["_encoders"][name] and old["_encoders"][name].export_record(),
            }
            for name in old["sensors"]
        ]
    return fields


def _migrate_readout(old: Fields) -> Fields:
    fields: Fields = {"settings": {"rule": old["rule"], "ridge": old["ridge"]}}
    if "classes_" in old:
        fields["fit"] = {
            "classes": old["classes_"].tolist(),
            "class_dtype": old["classes_"].dtype.str,
            "weight_blocks": old["_blocks"],
            "intercepts": old["intercept_"],
            "feature_names": np.asarray(old.get("feature_names_in_", [])).tolist(),
        }
    return fields


def _migrate_image_classifier(old: Fields) -> Fields:
    names = ("model", "seed", "params", "readout", "ridge", "shape", "actors", "cluster")
    fields: Fields = {"settings": {name: old[name] for name in names}}
    if "classes_" in old:
        fields["fit"] = {
            "model": old["coder_"].name,
            "params": old["coder_"].to_table(),
            "snapshot": _migrate_snapshot(old["trained_"]),
            "readout": old["readout_"].export_record(),
            "value_range": old["span_"],
            "shape": old["shape_"],
        }
    return fields


def _migrate_snapshot(trained: PickledObject) -> Fields:
    levels = {name: _split_state(state) for name, state in trained.state.items()}
    return {"network": trained.network.to_table(), "levels": levels}


def _split_state(state: Fields) -> Fields:
    lists = {key: entry for key, entry in state.items() if isinstance(entry, list)}
    return {"arrays": {key: state[key] for key in state if key not in lists}, "lists": lists}


_MIGRATIONS: dict[str, Callable[[Fields], Fields]] = {
    "Catalog": _migrate_catalog,
    "Ensemble": _migrate_ensemble,
    "FeatureEncoder": _migrate_feature_encoder,
    "ImageClassifier": _migrate_image_classifier,
    "Mac": _migrate_mac,
    "Readout": _migrate_readout,
    "Recaller": _migrate_recaller,
    "SequenceMemory": _migrate_sequence_memory,
}
