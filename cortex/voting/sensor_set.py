"""What an `Ensemble` has learned, and the preparation of views for its macs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from cortex.encoders.features import FeatureEncoder
from cortex.encoders.timeline import Timeline
from cortex.errors import InputError
from cortex.inputs.streams import Stream
from cortex.protocol import Array
from cortex.simulator.snapshot import NetworkSnapshot
from cortex.voting import clocks
from cortex.voting.batches import Encoders, build_ordered_schedule, iterate_batches
from cortex.voting.macs import LEVEL_NAME, CodeFinder, MacState, get_link_counts, get_model
from cortex.voting.rejection import Rejection
from cortex.voting.views import Views, describe_view, extract_features


@dataclass(frozen=True)
class Sensor:
    """How one sensor's view becomes input of its mac."""

    view_format: str
    is_pooled: bool  # a stream with many samples per step
    encoder: FeatureEncoder | None = None  # None until the sensor has had a finite value
    offset: float = 0  # of its clock: in samples or, for a stream, in seconds


Sensors = Mapping[Any, Sensor]


class AlignedFeatures(NamedTuple):
    """The features of some sensors on the common clock, without rejected rows."""

    sensors: Sensors  # with the offsets that were applied
    features: dict[Any, Array]
    is_rejected: Array  # bool (steps, sensors)


def get_encoders(sensors: Sensors) -> Encoders:
    return {name: sensor.encoder for name, sensor in sensors.items()}


def add_sensors(sensors: Sensors, views: Views, timeline: Timeline | None) -> dict[Any, Sensor]:
    """Return `sensors` and a sensor without an encoder for each other name in `views`."""
    new_views = {name: view for name, view in views.items() if name not in sensors}
    is_pooled = {
        name: bool(timeline and isinstance(view, Stream) and timeline.has_pooled_samples(view))
        for name, view in new_views.items()
    }
    return dict(sensors) | {
        name: Sensor(describe_view(name, view), is_pooled[name]) for name, view in new_views.items()
    }


def read_features(sensors: Sensors, views: Views, timeline: Timeline | None) -> dict[Any, Array]:
    """Return the features of `views`, shifted by each sensor's offset."""
    for name, view in views.items():
        view_format, expected = describe_view(name, view), sensors[name].view_format
        if view_format != expected:
            raise InputError(f'sensor "{name}" is {view_format}, but was fitted as {expected}')
    is_pooled = {name: sensor.is_pooled for name, sensor in sensors.items()}
    offsets = {name: sensor.offset for name, sensor in sensors.items()}
    return extract_features(views, timeline, is_pooled, offsets)


def add_offsets(sensors: Sensors, step_offsets: Array, timeline: Timeline | None) -> Sensors:
    """Return `sensors` with their offsets increased by `step_offsets`, which are in steps."""
    unit = timeline.step if timeline else 1
    return {
        name: replace(sensor, offset=sensor.offset + step_offset * unit)
        for (name, sensor), step_offset in zip(sensors.items(), step_offsets.tolist(), strict=True)
    }


@dataclass(frozen=True)
class SensorSet:
    """Sensors and their trained macs, in the same order."""

    sensors: Sensors
    snapshot: NetworkSnapshot
    sample_count: int  # of all training calls

    @property
    def state(self) -> MacState:
        return self.snapshot.state[LEVEL_NAME]

    def find_ids(self, features: Mapping[Any, Array]) -> Array:
        """Return the (steps, sensors) ids without votes, and with each step on its own."""
        step_count = len(next(iter(features.values())))
        schedule = build_ordered_schedule(step_count, np.arange(step_count))
        batches = iterate_batches(get_encoders(self.sensors), features, *schedule)
        id_batches = [self._finder.find_ids(batch.frames) for batch in batches]
        return np.concatenate([np.zeros((0, len(self.sensors)), np.int32), *id_batches])

    def estimate_offsets(self, ids: Array, max_offset: int) -> Array:
        """Return each sensor's offset in steps, from (steps, sensors) `ids` and the links."""
        return clocks.estimate_offsets(ids, max_offset, partial(get_link_counts, self.state))

    def align_views(
        self,
        views: Views,
        timeline: Timeline | None,
        max_offset: int,
        rejection: Rejection,
    ) -> AlignedFeatures:
        """Correct the clocks of `views`, and replace rows that fit nothing by NaN."""
        read_rows = partial(_read_inliers, views, timeline, rejection)
        aligned = read_rows(self.sensors)
        if max_offset and len(views) > 1 and len(aligned.is_rejected) >= clocks.MIN_STEP_COUNT:
            offsets = self.estimate_offsets(self.find_ids(aligned.features), max_offset)
            if offsets.any():
                aligned = read_rows(add_offsets(self.sensors, offsets, timeline))
        return aligned

    @cached_property
    def _finder(self) -> CodeFinder:
        return CodeFinder(get_model(self.snapshot.network), self.state)


def _read_inliers(
    views: Views, timeline: Timeline | None, rejection: Rejection, sensors: Sensors
) -> AlignedFeatures:
    features = read_features(sensors, views, timeline)
    is_rejected = rejection.select_outliers(get_encoders(sensors), features)
    for name, is_outlier in zip(sensors, is_rejected.T, strict=True):
        if is_outlier.any():
            features[name] = np.where(is_outlier[:, None], np.nan, features[name])
    return AlignedFeatures(sensors, features, is_rejected)
