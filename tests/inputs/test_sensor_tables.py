"""Selection of features, time units and episodes from the tables of a sensors experiment."""

import av
import numpy as np
import pandas as pd
import pytest

from cortex.encoders.timeline import Timeline
from cortex.errors import InputError
from cortex.experiment.data_sources.sensor_recordings import SensorRecordings
from cortex.experiment.data_sources.sensors import SensorData
from cortex.inputs.sensor_files import SensorFile
from cortex.inputs.streams import Stream

RNG = np.random.default_rng(0)
TIMES = np.arange(1000) / 10
STARTS = np.arange(20) * 5
CLASSES = RNG.integers(4, size=20)
CODES = np.repeat(CLASSES, 50)
SENSOR = pd.DataFrame({"time": TIMES, "x": RNG.normal(size=1000).round(3)})
EPISODES = pd.DataFrame({"start": STARTS, "end": STARTS + 5, "label": CLASSES})


def read_recordings(directory, sensor=SENSOR, episodes=EPISODES, sensor_keys=None, **keys):
    for name, table in (("pad.csv", sensor), ("episodes.csv", episodes)):
        if table is not None:
            text = table if isinstance(table, str) else table.to_csv(index=False)
            (directory / name).write_text(text, keys.get("encoding", "utf-8"))
    if episodes is not None:
        keys["episodes"] = "episodes.csv"
    sensor_table = {"name": "pad", "path": "pad.csv"} | (sensor_keys or {})
    return SensorRecordings(SensorData(sensor=[sensor_table], folder=str(directory), **keys))


def get_features(recordings):
    return recordings.resolve_source().sensor[0].columns


def format_two_fields(values):
    return [f"{value // 60}:{value % 60:02}" for value in values]


@pytest.mark.parametrize(
    "text",
    [
        "time,x,y\n0.5,1.5,2\n1,,3\n",
        "Pad 7\n\nTime (ms);X;Y;Label\n500;1,5;2;4\n1000;NaN;3;5\n",
        ",t_us,x,note,y\n0,1000000,,ok,3\n1,500000,1.5,ok,2\n",
        "when\tx\ty\n1970-01-01T00:00:00.5Z\t1.5\t2\n1970-01-01T01:00:01+01:00\t\t3\n",
        "time,x,T\n500 ms,1.5 V,2\n1000 ms,offline,3\n",
        "time,x,y\n00:00.5,1.5,2\n00:01.0,,3\n",
    ],
)
def test_sensor_table_dialects_parse_to_the_same_stream(tmp_path, text):
    stream = read_recordings(tmp_path, text, None).streams["pad"]
    assert stream.times.tolist() == [0.5, 1]
    np.testing.assert_equal(stream.values, [[1.5, 2], [np.nan, 3]])


@pytest.mark.parametrize(
    "text",
    [
        "start,end,label\n0,1.5,Cup\n2,3,Cup\n",
        "Class;Start time (ms);Duration [s]\nCup;0;1,5\ncup;2000;1\n",
        "t_start,t_end,activity_id\n0,1.5,Cup\n,,\n2,3,\uff23up\n",
    ],
)
def test_episode_table_dialects_parse_to_the_same_episodes(tmp_path, text):
    episodes = read_recordings(tmp_path, episodes=text).episodes
    assert episodes.bounds.tolist() == [[0, 1.5], [2, 3]] and episodes.labels == ["Cup", "Cup"]


@pytest.mark.parametrize(
    ("tables", "expected_message"),
    [
        ({"episodes": "start,end\n0,1\n3,2\n"}, "line 3"),
        ({"episodes": "start,end\nabout 0,1\n2,3\n4,5\n"}, 'line 2, column "start": "about 0"'),
        ({"episodes": "start_ms,duration\n0,1000\n"}, '"duration" has no unit'),
        ({"sensor": "a,b\n5,1\n2,3\n"}, "set its rate"),
        ({"sensor": "time,x\n0,1\n1,2\n2,about 3\n"}, 'line 4, column "x"'),
        ({"sensor": "time,x\n23:59:59,1\n00:00:00,2\n"}, "line 3: the time goes back"),
        ({"sensor": SENSOR.assign(x=CODES)}, r'"x" \(label'),
    ],
)
def test_invalid_tables_raise_an_error_with_the_cause(tmp_path, tables, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_recordings(tmp_path, **tables)


@pytest.mark.parametrize("name", ["activity_id", "label_id", "labels", "ClassID", "y", "Zustand"])
@pytest.mark.parametrize("episodes", [EPISODES, EPISODES.drop(columns="label"), None])
def test_labels_are_never_features(tmp_path, name, episodes):
    recordings = read_recordings(tmp_path, SENSOR.assign(**{name: CODES}), episodes)
    assert recordings.streams["pad"].values.shape == (1000, 1)
    assert get_features(recordings) == ("x",)
    assert f'skipped: "{name}" (label' in recordings.reports['sensor "pad"'][0]


@pytest.mark.parametrize("values", [CODES * 0.25 + 7, np.roll(CODES, 2) + 100, CODES == 1])
def test_recoded_and_delayed_labels_are_not_features(tmp_path, values):
    assert get_features(read_recordings(tmp_path, SENSOR.assign(q=values * 1))) == ("x",)


def test_informative_measurements_remain_features(tmp_path):
    noise = np.random.default_rng(1).normal(size=(2, 1000))
    sensor = SENSOR.assign(target_speed=CODES + noise[0] / 10, adc=(CODES + noise[1]).round())
    assert get_features(read_recordings(tmp_path, sensor)) == ("x", "target_speed", "adc")


def test_explicit_columns_are_used_as_given(tmp_path):
    recordings = read_recordings(tmp_path, SENSOR.assign(q=CODES), sensor_keys={"columns": ["q"]})
    assert (recordings.streams["pad"].values[:, 0] == CODES).all()


def test_version_1_rules_keep_the_features_of_stored_runs(tmp_path):
    sensor = SENSOR.assign(time=TIMES * 1000, activity_id=CODES, label=CODES, t2="20 V")
    recordings = read_recordings(tmp_path, sensor, table_rules=1)
    assert get_features(recordings) == ("x", "activity_id")
    assert recordings.streams["pad"].times[-1] == 99_900


def test_two_field_times_take_the_only_reading_that_fits(tmp_path):
    episodes = EPISODES.assign(start=format_two_fields(STARTS), end=format_two_fields(STARTS + 5))
    assert (read_recordings(tmp_path, SENSOR, episodes).episodes.bounds[:, 0] == STARTS).all()
    long_sensor = SENSOR.assign(time=np.arange(1000) * 5)
    with pytest.raises(
        InputError, match=r"0 to 100 s as m:ss, or from 0 to 6000 s as h:mm.*4995 s"
    ):
        read_recordings(tmp_path, long_sensor, episodes)
    recordings = read_recordings(tmp_path, long_sensor, episodes, episodes_time_unit="min")
    assert (recordings.episodes.bounds[:, 0] == STARTS * 60).all()


@pytest.mark.parametrize(("unit", "scale"), [("ms", 1e3), ("us", 1e6), ("min", 1 / 60)])
def test_unlabeled_sensor_unit_is_refused_until_it_is_set(tmp_path, unit, scale):
    sensor = SENSOR.assign(time=TIMES * scale)
    with pytest.raises(InputError, match=r'"pad" runs from 0 to .* run from 0 to 100 s.*time_unit'):
        read_recordings(tmp_path, sensor)
    recordings = read_recordings(tmp_path, sensor, sensor_keys={"time_unit": unit})
    assert recordings.streams["pad"].times == pytest.approx(TIMES)


def test_unlabeled_episode_unit_is_refused(tmp_path):
    episodes = EPISODES.assign(start=STARTS * 1000, end=STARTS * 1000 + 5000)
    with pytest.raises(InputError, match=r"99.9 s.*100000 s.*episodes_time_unit"):
        read_recordings(tmp_path, SENSOR.rename(columns={"time": "time_s"}), episodes)


def test_mostly_empty_episodes_are_refused():
    bounds = np.column_stack([STARTS, STARTS + 5])
    with pytest.raises(InputError, match=r"19 of 20 episodes.*0 to 100 s.*0 to 99900 s"):
        Timeline({"pad": Stream(TIMES, TIMES * 1000)}, bounds, None)


def test_separate_date_and_time_columns_are_combined(tmp_path):
    text = "date,time,Köln\n1970-01-01,23:59:59,1\n1970-01-02,00:00:00,2\n"
    recordings = read_recordings(tmp_path, text, None, encoding="windows-1252")
    assert recordings.streams["pad"].times.tolist() == [86_399, 86_400]
    assert get_features(recordings) == ("Köln",)


@pytest.mark.parametrize("codec", ["flac", "mp3"])
def test_compressed_audio_is_read_as_audio(tmp_path, codec):
    path = tmp_path / f"microphone.{codec}"
    samples = (9000 * np.sin(np.arange(16_000) / 3)).astype(np.int16)
    frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
    frame.sample_rate = 16_000
    with av.open(path, "w") as container:
        audio = container.add_stream(codec, 16_000, layout="mono")
        container.mux([*audio.encode(frame), *audio.encode()])
    stream = SensorFile("microphone", path.name).read_media(path)
    assert stream.values.shape[1] == 24 and stream.times[-1] == pytest.approx(1, abs=0.1)
