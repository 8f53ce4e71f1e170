"""Harnesses that pass changed copies of valid files to the readers of users' files.

They have the interface of the harnesses in `forgery`.
"""

import io
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from PIL import Image
from xxhash import xxh3_64_digest

from cortex import CortexError, anomaly, htm, sparsey, voting
from cortex.anomaly.columns import ColumnSelection
from cortex.anomaly.groups import TableDetector
from cortex.anomaly.tables import score_stream, score_tables
from cortex.experiment.data_sources.sensor_recordings import SensorRecordings
from cortex.experiment.data_sources.sensors import SensorData
from cortex.inputs.audio import read_wav
from cortex.inputs.frame_sources import open_frame_source
from cortex.inputs.rgbd import list_frames
from cortex.inputs.tables import TableReader, read_table
from cortex.sensors import RgbdImage
from support import forgery
from support.forgery import MAX_SEED_BYTES, PATCH_FLAG, apply_patches

PIXELS = np.random.default_rng(0).integers(256, size=(3, 16, 16, 4), dtype=np.uint8)
BITS = np.random.default_rng(0).random((8, 16)) < 0.3
DETECTOR = anomaly.Detector(window=64)
TABLES = [
    "time,x,y\n0.5,1.5,2\n1,,3\n2,4,5\n",
    'Pad 7\n\nTime (ms);X;"Y\nZ";Label\n500;1,5;2 V;4\n1000;NaN;3 V;5\nTotal;1;2;\n',
    "when\tx\ty\n2024-01-31T00:00:00.5Z\t$1,200.5\t2%\n2024-02-01T01:00:01+01:00\t\t3%\n",
    "# note\ndate|time|x\n31/01/2024|11:59 PM|1\n1/2/2024|0:05 AM|offline\n",
    "year,month,day,hour,x\n2024,1,31,23,1e3\n2024,2,1,0,-2\n",
    "timestamp,value\n1700000000,1\n1700000060,2\n",
    "time,x\n3 March 2024 10:00,1\n4 March 2024 10:00,2\n",
]
EPISODES = "start,end,label\n0:00,0:02,cup\n0:02,0:04,pen\n"


class Sample(NamedTuple):
    path: Path
    read: Callable  # takes `path`
    checksum_size: int = 0  # of the prefix of a saved object


class FileHarness:
    """The input's first byte selects a sample, and the rest replaces its content.

    If that byte has `PATCH_FLAG` set, the rest is a list of patches: a uint32 offset and a value.
    Bytes after the last patch truncate the file, to as many 256ths as their first one says.
    """

    def __init__(self, samples):
        self.samples = list(samples)
        self.originals = [sample.path.read_bytes() for sample in self.samples]
        self.seeds = [bytes([PATCH_FLAG + index]) for index in range(len(self.samples))]
        for index, sample in enumerate(self.samples):
            if len(self.originals[index]) < MAX_SEED_BYTES:
                self.seeds.append(bytes([index]) + self.originals[index][sample.checksum_size :])

    def read_input(self, data):
        selector, content = (data or b"\0")[0], data[1:]
        index = selector % PATCH_FLAG % len(self.samples)
        path, read, checksum_size = self.samples[index]
        if selector >= PATCH_FLAG:
            remainder = content[len(content) // 5 * 5 :]
            content = apply_patches(self.originals[index][checksum_size:], content, "<IB")
            if remainder:
                content = content[: len(content) * remainder[0] // 256]
        path.write_bytes(xxh3_64_digest(content)[:checksum_size] + content)
        try:
            read(path)
        finally:
            path.write_bytes(self.originals[index])


def score_table(path):
    with suppress(CortexError), path.open("rb") as file:
        reader = TableReader(file, "stream", True)
        list(score_stream(reader, ColumnSelection(), TableDetector(DETECTOR)))
    list(score_tables([read_table(path)], ColumnSelection(), TableDetector(DETECTOR)))


def read_sensor(path, **keys):
    SensorRecordings(SensorData(sensor=[{"name": "pad", "path": str(path)}], **keys))


def list_table_samples(directory):
    paths = [directory / f"{index}.csv" for index in range(len(TABLES))]
    for path, text in zip(paths, TABLES, strict=True):
        path.write_text(text)
        yield Sample(path, score_table)
    yield from (Sample(path, read_sensor) for path in paths[:4])
    (directory / "episodes.csv").write_text(EPISODES)
    yield Sample(
        directory / "episodes.csv",
        lambda path: read_sensor(paths[0], episodes=str(path), episodes_time_unit="s"),
    )


def read_frames(path):
    source = open_frame_source(path, "pixels", "normalized")
    for start in (0, source.length // 2):
        list(source.read((8, 8), start, auto_exposure=True))


def list_image_samples(directory):
    first, *others = (Image.fromarray(frame) for frame in PIXELS)
    for suffix in ("png", "gif", "tif", "webp", "avif"):
        first.save(directory / f"pages.{suffix}", save_all=True, append_images=others)
    for suffix in ("jpg", "bmp", "ppm", "tga", "jp2"):
        first.convert("RGB").save(directory / f"color.{suffix}")
    cv2.imwrite(directory / "deep.png", PIXELS[0].astype(np.uint16) * 257)
    cv2.imwrite(directory / "float.tif", PIXELS[0, ..., 0] / 255)
    np.save(directory / "array.npy", PIXELS[..., 0])
    np.savez_compressed(directory / "array.npz", pixels=PIXELS[..., 0] / 255)
    return [Sample(path, read_frames) for path in sorted(directory.iterdir())]


def list_video_samples(directory):
    codecs = {"mp4": "h264", "mkv": "ffv1", "avi": "mpeg4", "ts": "h264", "wmv": "wmv2"}
    for suffix, codec in (codecs | {"mpg": "mpeg2video"}).items():
        path = directory / f"clip.{suffix}"
        with av.open(path, "w") as container:
            stream = container.add_stream(codec, 25, {"g": "10"}, width=16, height=16)
            for index in range(40):  # enough for `VideoIndex` to seek
                image = np.roll(PIXELS[0, ..., 0], index, axis=1) // 8
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
            container.mux(stream.encode())
        yield Sample(path, read_frames)


def list_audio_samples(directory):
    codecs = {"wav": "pcm_s16le", "flac": "flac", "mp3": "mp3", "ogg": "libopus", "m4a": "aac"}
    for suffix, codec in codecs.items():
        path = directory / f"sound.{suffix}"
        with av.open(path, "w") as container:
            stream = container.add_stream(codec, 8000, layout="mono")
            samples = PIXELS.view(np.int16).reshape(1, -1)[:, :800]
            frame = av.AudioFrame.from_ndarray(samples, "s16", "mono")
            frame.sample_rate, frame.pts = 8000, 0
            container.mux(stream.encode(frame))
            container.mux(stream.encode())
        yield Sample(path, read_wav)


def read_rgbd(path):
    for frame in list_frames(path.parents[1]):
        RgbdImage(*frame.read_arrays())


def list_rgbd_samples(directory):
    directory = directory / "cup"
    directory.mkdir()
    camera = {"intrinsics": [[500, 0, 8], [0, 500, 8], [0, 0, 1]], "depth_scale": 0.001}
    (directory / "camera.json").write_text(json.dumps(camera))
    cv2.imwrite(directory / "a-depth.png", 500 + PIXELS[0, ..., 0].astype(np.uint16) // 64)
    cv2.imwrite(directory / "a-color.jpg", PIXELS[0, ..., :3])
    cv2.imwrite(directory / "a-mask.png", PIXELS[0, ..., 0] // 128)
    np.savetxt(directory / "a-pose.txt", np.eye(4), "%g")
    return [Sample(path, read_rgbd) for path in sorted(directory.iterdir())]


def step_on_bits(module):
    for row in BITS:
        module.step(np.flatnonzero(row))


def continue_table(detector):
    lines = (f"2024-02-01 {row // 60}:{row % 60:02},{row % 7},{row % 5}\n" for row in range(70))
    table = TableReader(io.BytesIO(("time,x,y\n" + "".join(lines)).encode()), "table").read()
    list(score_tables([table], ColumnSelection(), detector))


def list_saved_samples(directory, cases):
    """Yield a sample for each pair of a factory and a function that uses its object."""
    for create, use in cases:
        instance = create()
        use(instance)
        path = directory / type(instance).__name__
        instance.save(path)
        yield Sample(path, lambda path, load=instance.load, use=use: use(load(path)), 8)


MODULE_CASES = [
    (partial(sparsey.Mac, 16, q=4, k=4, recurrent=True, stored_codes=8), step_on_bits),
    (
        partial(sparsey.SequenceMemory, features=16, k=4),
        lambda memory: memory.recall(memory.learn(BITS), 4),
    ),
    (sparsey.Catalog, lambda catalog: catalog.add("clip", BITS.astype(np.int16))),
    (partial(htm.SpatialPooler, 16, 64), step_on_bits),
    (partial(htm.TemporalMemory, 16, cells=2), step_on_bits),
    (partial(htm.SequencePredictor, 16), step_on_bits),
    (partial(htm.AttentionGate, 16), step_on_bits),
    (partial(htm.Classifier, 16), lambda classifier: classifier.learn([1, 2], "cup")),
    (partial(htm.Predictor, 16, resolution=1), lambda predictor: predictor.step([1, 2], 3)),
    (partial(htm.AnomalyLikelihood, window=64), lambda likelihood: likelihood.step(0.5)),
    (
        partial(voting.Ensemble, codes=4, q=2, k=4),
        lambda ensemble: ensemble.partial_fit({"a": PIXELS[0, ..., 0], "b": PIXELS[1, ..., 0]}),
    ),
]
DETECTOR_CASES = [
    (partial(TableDetector, DETECTOR), continue_table),
    (partial(anomaly.AnomalyDetector, window=64), lambda detector: detector.run(PIXELS[0].ravel())),
    (
        partial(anomaly.JointDetector, 2, window=64),
        lambda detector: detector.run(BITS[:, :2]),
    ),
]
SAMPLE_FACTORIES = {
    "tables": list_table_samples,
    "images": list_image_samples,
    "video": list_video_samples,
    "audio": list_audio_samples,
    "rgbd": list_rgbd_samples,
    "modules": partial(list_saved_samples, cases=MODULE_CASES),
    "detectors": partial(list_saved_samples, cases=DETECTOR_CASES),
}
HARNESS_NAMES = ("messages", "checkpoints", *SAMPLE_FACTORIES)


def create_harness(name, directory):
    """Return the harness `name` of `HARNESS_NAMES`. It writes to the empty `directory`."""
    if name == "messages":
        return forgery.MessageHarness()
    if name == "checkpoints":
        return forgery.CheckpointHarness(directory)
    return FileHarness(SAMPLE_FACTORIES[name](directory))
