"""`Ensemble`: one voting mac per sensor, trained without labels."""

from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import ArrayLike

from cortex.encoders.features import FeatureEncoder, FeatureEncoderRecord
from cortex.encoders.timeline import Timeline
from cortex.engine.recording import Record
from cortex.errors import ConfigError, InputError, UnknownNameError
from cortex.models.sparsey import VotingSparsey
from cortex.models.sparsey.group import view_counters
from cortex.protocol import Array, NonNegativeInt
from cortex.protocol.params import validate_argument
from cortex.simulator.placement import Actors, check_actors
from cortex.simulator.snapshot import NetworkSnapshot, SnapshotRecord
from cortex.storage.module_file import Storable, restore_tuples
from cortex.voting import macs
from cortex.voting.agreement import measure_agreement
from cortex.voting.batches import build_ordered_schedule, iterate_batches
from cortex.voting.growth import MAX_CODES
from cortex.voting.macs import LEVEL_NAME
from cortex.voting.rejection import MaxNovelty, Rejection
from cortex.voting.sensor_set import AlignedFeatures, Sensor, SensorSet, get_encoders
from cortex.voting.table import links
from cortex.voting.trainer import Trainer
from cortex.voting.views import Views, build_timeline

if TYPE_CHECKING:
    import pandas as pd

# An ensemble that was stored without these arguments predicts as it did without them.
_LEGACY_SETTINGS: dict[str, Any] = {"max_novelty": None, "max_offset": 0}


class SensorRecord(Struct):
    name: Any
    view_format: str
    is_pooled: bool
    encoder: FeatureEncoderRecord | None
    offset: int | float = 0


class EnsembleRecord(Struct):
    settings: dict[str, Any]  # the constructor's arguments
    sensors: list[SensorRecord] = []
    fitted_step: float | None = None
    snapshot: SnapshotRecord | None = None
    sample_count: int | None = None


class Ensemble(Storable[EnsembleRecord]):
    """A set of sensors that each cluster their input into private ids, and vote on them.

    Parameters
    ----------
    seed : int, default 0
        The seed of the encoders, the macs and the training order.
    codes : int in [2, 2048], optional
        The maximum number of ids per sensor. The default is 5 * sqrt(samples), limited to a third
        of the samples and to [8, 1024]. With `episodes`, it is at most max(episodes // 3, 32).
    step : float, optional
        The duration of a step in seconds, for streams. The default is the period of the slowest
        stream, and at least 0.02.
    max_novelty : float, "auto" or None, default "auto"
        `predict` rejects a sensor's input whose squared distance to the nearest landmark exceeds
        this multiple of the training data's 99th percentile. "auto" selects a value from 1.25 to
        2.25 for each sensor, just below the novelty of noise. None disables rejection.
    max_offset : int, default 8
        The largest offset between two sensors' clocks that is searched for, in samples or steps.
        0 disables the search.
    actors : int or str, default 0
        The placement, as for `Simulator`. 0 runs in this process.
    cluster : str, optional
        The address of a Ray cluster, as for `Simulator`.
    **params
        Parameters of `sparsey.VotingSparsey`.

    Attributes
    ----------
    sensors : list
        The names of the sensors. Empty before `fit`.
    fitted_step : float or None
        The duration of a step that `fit` used, in seconds. None unless the views were streams.
    offsets : dict of sensor name to number
        The clock offsets that training found, in samples or, for streams, in seconds. A positive
        offset means that the sensor records an event at a later index or time than the others.
    """

    _record_type = EnsembleRecord

    def __init__(
        self,
        seed: int = 0,
        *,
        codes: int | None = None,
        step: float | None = None,
        max_novelty: MaxNovelty = "auto",
        max_offset: int = 8,
        actors: Actors = 0,
        cluster: str | None = None,
        **params: Any,
    ) -> None:
        self.seed: int = validate_argument("seed", seed, NonNegativeInt)
        self.codes: int | None = validate_argument(
            "codes", codes, Annotated[int, Meta(ge=2, le=MAX_CODES)] | None
        )
        self.step: float | None = validate_argument(
            "step", step, Annotated[float, Meta(gt=0, le=1e9)] | None
        )
        self.max_novelty: MaxNovelty = validate_argument("max_novelty", max_novelty, MaxNovelty)
        self.max_offset: int = validate_argument("max_offset", max_offset, NonNegativeInt)
        check_actors(actors, cluster)
        VotingSparsey(**params)  # reports invalid parameters now rather than in `fit`
        self.actors = actors
        self.cluster = cluster
        self.params = params
        self.fitted_step: float | None = None
        self._sensor_set: SensorSet | None = None

    @property
    def sensors(self) -> list[Any]:
        return list(self.offsets)

    @property
    def offsets(self) -> dict[Any, float]:
        sensors = self._sensor_set.sensors if self._sensor_set else {}
        return {name: sensor.offset for name, sensor in sensors.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments by name, as scikit-learn's `clone` requires."""
        names = ("seed", "codes", "step", "max_novelty", "max_offset", "actors", "cluster")
        return {name: getattr(self, name) for name in names} | self.params

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments, discard any fit, and return self."""
        settings = self.get_params() | params
        vars(self).update(vars(Ensemble(**settings)))
        return self

    def __sklearn_clone__(self) -> Self:
        return type(self)(**self.get_params())

    def fit(self, views: Views, episodes: ArrayLike | None = None) -> Self:
        """Learn codes and links, discarding what was learned before.

        Parameters
        ----------
        views : dict of sensor name to array_like or Stream
            Either all arrays, of shape (samples,), (samples, features) or (samples, time,
            features) with equal sample counts, or all streams. NaN and infinity mark missing data.
        episodes : array_like of shape (episodes, 2), optional
            The start and end of each episode in seconds. Only for streams.

        Returns
        -------
        Ensemble
            This object.
        """
        timeline = build_timeline(views, episodes, self.step)
        self._sensor_set = self._create_trainer(views, timeline, episodes).create_sensor_set()
        self.fitted_step = timeline.step if timeline else None
        return self

    def partial_fit(self, views: Views, episodes: ArrayLike | None = None) -> Self:
        """Learn from more samples, and keep the existing ids. Before any fit, this is `fit`.

        Samples unlike those learned so far get new ids, within the limit `codes`. All samples
        update the links and the clock offsets.

        Parameters
        ----------
        views : dict of sensor name to array_like or Stream
            As for `fit`, with some or all of the sensors. A new name adds a sensor, which is linked
            to the other sensors in `views`.
        episodes : array_like of shape (episodes, 2), optional
            The start and end of each episode in seconds. Only for streams.

        Returns
        -------
        Ensemble
            This object. It is unchanged if an error is raised.
        """
        if self._sensor_set is None:
            return self.fit(views, episodes)
        timeline = build_timeline(views, episodes, self.fitted_step)
        if (timeline is None) != (self.fitted_step is None):
            expected = "arrays" if timeline else "streams"
            raise InputError(f"this Ensemble was fitted on {expected}, so views must be {expected}")
        trainer = self._create_trainer(views, timeline, episodes)
        self._sensor_set = trainer.extend_sensor_set(self._sensor_set)
        return self

    def remove_sensor(self, name: Any) -> Self:
        """Remove a sensor and its links. The other sensors keep their ids and links.

        Parameters
        ----------
        name : hashable
            One of `sensors`. At least one other sensor must have learned something.

        Returns
        -------
        Ensemble
            This object.
        """
        fitted = self._get_sensor_set()
        self._check_names([name])
        sensors = {key: sensor for key, sensor in fitted.sensors.items() if key != name}
        if not any(get_encoders(sensors).values()):
            raise ConfigError(f'cannot remove "{name}": no other sensor has learned anything')
        network = fitted.snapshot.network
        port = network.inputs[0].port
        network = macs.build_network(macs.get_model(network), len(sensors), port, network.seed)
        kept_macs = list(map(self.sensors.index, sensors))
        snapshot = macs.transfer_macs(fitted.snapshot, network, kept_macs)
        self._sensor_set = SensorSet(sensors, snapshot, fitted.sample_count)
        return self

    def predict(
        self, views: Views, vote: bool = True, episodes: ArrayLike | None = None
    ) -> dict[Any, Array]:
        """Return the id that each sensor assigns to each sample.

        Parameters
        ----------
        views : dict of sensor name to array_like or Stream
            Some or all of the sensors, each in the format that it had in `fit`.
        vote : bool, default True
            If False, each sensor uses only its own input.
        episodes : array_like of shape (episodes, 2), optional
            The start and end of each episode in seconds. Only for streams.

        Returns
        -------
        dict of sensor name to ndarray of int64
            For every fitted sensor, one id per sample; for streams, one per episode or, without
            `episodes`, per step. A sensor whose input is omitted, NaN or rejected gets the id that
            the other sensors' votes select, or -1 if there is none. So a sample that fits nothing
            gets -1 from every sensor. Ids are on the common clock: `offsets` are applied, and
            corrected if `views` show others.
        """
        port_name = "code_id" if validate_argument("vote", vote, bool) else "own_id"
        aligned, starts = self._align_views(views, episodes, vote)
        step_count = len(aligned.is_rejected)
        if starts is None:
            starts = np.arange(step_count)
        if vote or len(starts) < step_count:
            last_steps = np.append(starts, step_count)[1:] - 1
            ids = self._simulate_ids(aligned.features, starts, port_name)[last_steps]
        else:  # no votes, and no evidence to accumulate
            ids = self._get_sensor_set().find_ids(aligned.features).astype(np.int64)
        return dict(zip(self.sensors, ids.T.copy(), strict=True))

    def diagnose(self, views: Views, episodes: ArrayLike | None = None) -> pd.DataFrame:
        """Report each sensor's clock offset, and whether its votes disagree with the rest.

        Parameters
        ----------
        views : dict of sensor name to array_like or Stream
            As for `predict`. Nothing is learned from them.
        episodes : array_like of shape (episodes, 2), optional
            The start and end of each episode in seconds. Only for streams.

        Returns
        -------
        pandas.DataFrame
            One row per fitted sensor. `offset` is the one that `predict` applies to `views`.
            `rejected` is the fraction of the sensor's steps that fit nothing. `agreement` is the
            fraction of its other steps at which its id links to another sensor's id, averaged over
            those sensors, and `chance` is that fraction for unrelated steps. `weight` is the mean
            weight, from 0 to 1, that the others learned to give its votes. `disagrees` is true if
            any of these shows a fault. Fractions of no steps are NaN.
        """
        import pandas as pd

        fitted = self._get_sensor_set()
        aligned, _ = self._align_views(views, episodes, vote=False)
        ids = fitted.find_ids(aligned.features)
        columns = measure_agreement(fitted.state, ids, aligned.is_rejected)
        offsets = [sensor.offset for sensor in aligned.sensors.values()]
        index = pd.Index(self.sensors, name="sensor", tupleize_cols=False)
        return pd.DataFrame({"offset": offsets, **columns}, index)

    def links(self) -> pd.DataFrame:
        """Return the learned links.

        Returns
        -------
        pandas.DataFrame
            The table of `voting.links` without `sender_level`. The receiver is in the column
            `sensor`, and both it and `sender` hold sensor names.
        """
        sensors = self.sensors
        with self._get_sensor_set().snapshot.borrow_simulator(0, None) as simulator:
            table = links(simulator, LEVEL_NAME).drop(columns="sender_level")
        for column in ("module", "sender"):
            table[column] = table[column].map(lambda index: sensors[index])
        return table.rename(columns={"module": "sensor"})

    def export_record(self) -> EnsembleRecord:
        settings = self.get_params()
        fitted = self._sensor_set
        if fitted is None:
            return EnsembleRecord(settings)
        sensors = [
            SensorRecord(
                name,
                sensor.view_format,
                sensor.is_pooled,
                sensor.encoder.export_record() if sensor.encoder else None,
                sensor.offset,
            )
            for name, sensor in fitted.sensors.items()
        ]
        snapshot = fitted.snapshot.to_record()
        return EnsembleRecord(settings, sensors, self.fitted_step, snapshot, fitted.sample_count)

    def _import_record(self, record: EnsembleRecord) -> None:
        Ensemble.__init__(self, **(_LEGACY_SETTINGS | record.settings))
        if record.snapshot is None:
            return
        sensors = {
            restore_tuples(sensor.name): Sensor(
                sensor.view_format,
                sensor.is_pooled,
                FeatureEncoder.from_record(sensor.encoder) if sensor.encoder else None,
                sensor.offset,
            )
            for sensor in record.sensors
        }
        snapshot = NetworkSnapshot.from_record(record.snapshot)
        counters = view_counters(np.asarray(snapshot.state[LEVEL_NAME]["counts"]))
        sample_count = record.sample_count or int(counters["choices"].max())
        self.fitted_step = record.fitted_step
        self._sensor_set = SensorSet(sensors, snapshot, sample_count)

    def __repr__(self) -> str:
        if self._sensor_set is None:
            return "<Ensemble, not fitted>"
        code_counts = zip(self.sensors, self._sensor_set.state["stored"], strict=True)
        return f"<Ensemble of {', '.join(f'{name}: {count} codes' for name, count in code_counts)}>"

    def _create_trainer(
        self, views: Views, timeline: Timeline | None, episodes: ArrayLike | None
    ) -> Trainer:
        return Trainer(
            seed=self.seed,
            max_code_count=self.codes,
            max_offset=self.max_offset,
            params=self.params,
            actors=self.actors,
            cluster=self.cluster,
            views=views,
            timeline=timeline,
            episode_starts=_get_episode_starts(timeline, episodes),
        )

    def _align_views(
        self, views: Views, episodes: ArrayLike | None, vote: bool
    ) -> tuple[AlignedFeatures, Array | None]:
        """Return the features to predict from, and the first step of each of `episodes`."""
        fitted = self._get_sensor_set()
        timeline = build_timeline(views, episodes, self.fitted_step)
        self._check_names(list(views))
        starts = _get_episode_starts(timeline, episodes)
        rejection = Rejection(self.max_novelty, vote, starts)
        return fitted.align_views(views, timeline, self.max_offset, rejection), starts

    def _simulate_ids(self, features: dict[Any, Array], starts: Array, port_name: str) -> Array:
        """Return a port's (steps, sensors) ids for episodes that begin at `starts`."""
        fitted = self._get_sensor_set()
        schedule = build_ordered_schedule(len(next(iter(features.values()))), starts)
        record = Record(LEVEL_NAME, ports=(port_name,))
        id_batches = [np.zeros((0, len(fitted.sensors)), np.int64)]
        with fitted.snapshot.borrow_simulator(self.actors, self.cluster) as simulator:
            for batch in iterate_batches(get_encoders(fitted.sensors), features, *schedule):
                outputs = simulator.run(
                    batch.frames, learn=False, record=record, starts=batch.episode_starts
                )
                id_batches.append(outputs[LEVEL_NAME].ports[port_name])
        return np.concatenate(id_batches)

    def _check_names(self, names: list[Any]) -> None:
        unknown_names = [name for name in names if name not in self.sensors]
        if unknown_names:
            raise UnknownNameError("sensor", unknown_names[0], map(str, self.sensors))

    def _get_sensor_set(self) -> SensorSet:
        if self._sensor_set is None:
            raise ConfigError("this Ensemble is not fitted; call fit first")
        return self._sensor_set


def _get_episode_starts(timeline: Timeline | None, episodes: ArrayLike | None) -> Array | None:
    return timeline.starts if timeline and episodes is not None else None
