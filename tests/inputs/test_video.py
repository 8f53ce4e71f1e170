"""Video decoding: seeking, truncation, orientation and exposure."""

import ctypes
import pickle
from itertools import islice

import numpy as np
import psutil
import pytest
from media_samples import FRAMES, SHAPE, compute_overlap, read_edges, write_video

from cortex.inputs.video import Video
from cortex.inputs.video_index import VideoIndex

B_FRAMES = {"bf": "2"}
OPEN_GOP = {"x264-params": "open-gop=1:b-adapt=0:bframes=3:scenecut=0"}
ENCODINGS = [
    ("a.mp4", "h264", B_FRAMES),
    ("open.mp4", "h264", OPEN_GOP),
    ("open.avi", "h264", OPEN_GOP),
    ("a.mkv", "hevc", {"preset": "ultrafast", "x265-params": "log-level=none"}),
    ("a.webm", "libvpx-vp9", {"deadline": "realtime"}),
    ("a.avi", "mpeg4", B_FRAMES),
    ("a.ts", "h264", B_FRAMES),
    ("a.mpg", "mpeg2video", B_FRAMES),
    ("no-timestamps.h264", "h264", B_FRAMES),
    ("a.mov", "mjpeg", {}),
]


def check_seeking(path):
    serial = np.array(list(Video(path).read(SHAPE)))
    video = pickle.loads(pickle.dumps(Video(path)))
    assert video.length == len(serial)
    for start in (*range(38, 44), *range(1, len(serial), 23), len(serial) - 1, len(serial)):
        frames = np.reshape(list(islice(video.read(SHAPE, start), 25)), (-1, *SHAPE))
        np.testing.assert_array_equal(frames, serial[start : start + 25])
    return serial


@pytest.mark.parametrize(("name", "codec", "options"), ENCODINGS)
def test_seeking_is_exact_and_skips_earlier_packets(
    tmp_path, monkeypatch, caplog, name, codec, options
):
    path = write_video(tmp_path / name, codec, options=options)
    serial = check_seeking(path)
    assert np.abs(serial - FRAMES.astype(float)).mean() < 14  # the codecs are lossy
    assert "truncated" not in caplog.text
    video = Video(path)
    assert len(video.index.get_seek_indices()) >= 6
    keys = []
    decode_packets = VideoIndex._decode_packets
    monkeypatch.setattr(
        VideoIndex,
        "_decode_packets",
        lambda self, key: keys.append(key) or decode_packets(self, key),
    )
    assert len(list(video.read(SHAPE, 110))) == 15 and video.index.is_seekable
    assert keys and all(key.number > 80 for key in keys)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.ts", "h264"), ("a.ts", "mpeg2video"), ("a.h264", "h264")]
)
def test_seeking_in_concatenated_copies_of_a_clip(tmp_path, name, codec):
    path = write_video(tmp_path / name, codec, FRAMES[:50], B_FRAMES)
    path.write_bytes(path.read_bytes() * 3)
    assert len(check_seeking(path)) == 150


def test_seeking_in_a_stream_that_starts_between_key_frames(tmp_path):
    path = write_video(tmp_path / "a.ts", options=OPEN_GOP)
    path.write_bytes(path.read_bytes()[188 * 25 :])
    assert 60 < len(check_seeking(path)) < len(FRAMES)


def test_seeking_with_intra_refresh_and_an_edit_list(tmp_path):
    check_seeking(write_video(tmp_path / "a.mp4", options={"x264-params": "intra-refresh=1"}))
    trimmed = write_video(tmp_path / "b.mp4", options=B_FRAMES, times=range(-7, 118))
    assert len(check_seeking(trimmed)) == 118


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_variable_frame_rate(tmp_path, caplog, name):
    times = np.cumsum(np.resize([1, 1, 5], len(FRAMES))) - 1
    path = write_video(tmp_path / name, times=times.tolist())
    np.testing.assert_allclose(Video(path).read_frame_times(len(check_seeking(path))), times / 25)
    assert "truncated" not in caplog.text


@pytest.mark.parametrize(
    ("name", "codec", "muxer", "declared"),
    [
        ("a.mp4", "h264", {"movflags": "faststart"}, "125"),
        ("a.avi", "mpeg4", {}, "125"),
        ("b.avi", "mjpeg", {}, "125"),
        ("a.mkv", "h264", {}, "125"),
        ("a.flv", "h264", {}, "125"),
        ("a.ts", "h264", {}, "an unknown number of"),
        ("a.wmv", "wmv2", {}, "an unknown number of"),
    ],
)
def test_truncation_is_reported_with_both_counts(tmp_path, caplog, name, codec, muxer, declared):
    path = write_video(tmp_path / name, codec, options={"bf": "0"}, muxer=muxer)
    complete = list(Video(path).read(SHAPE))
    assert "truncated" not in caplog.text
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 6 // 10])
    frames = list(Video(path).read(SHAPE))
    assert 30 < len(frames) < 100 and f"{len(frames)} of {declared} frames" in caplog.text
    np.testing.assert_array_equal(frames, complete[: len(frames)])


@pytest.mark.parametrize(
    ("matrix", "transform"),
    [
        ([[-1, 0], [0, 1]], np.fliplr),
        ([[1, 0], [0, -1]], np.flipud),
        ([[-1, 0], [0, -1]], lambda image: np.rot90(image, 2)),
        ([[0, -1], [1, 0]], np.rot90),
        ([[0, 1], [-1, 0]], lambda image: np.rot90(image, -1)),
        ([[0, 1], [1, 0]], np.transpose),
        ([[0, -1], [-1, 0]], lambda image: np.rot90(image, 2).T),
    ],
)
def test_display_matrix_is_applied(tmp_path, matrix, transform):
    plain = Video(write_video(tmp_path / "plain.mp4", frames=FRAMES[:2]))
    path = write_video(tmp_path / "a.mp4", frames=FRAMES[:2], matrix=matrix)
    expected = transform(next(plain.read(SHAPE)))
    np.testing.assert_array_equal(next(Video(path).read(expected.shape)), expected)
    if np.linalg.det(matrix) > 0:  # FFmpeg's own angle confirms the direction of a rotation
        by_angle = next(Video(path, "8-bit").read(expected.shape))
        np.testing.assert_allclose(by_angle, expected.astype(int), atol=2)


@pytest.mark.parametrize("codec", ["h264", "mpeg4", "mjpeg"])
def test_frames_do_not_depend_on_simd(tmp_path, codec):
    frames = FRAMES[:30].repeat(3, axis=1).repeat(3, axis=2)
    path = write_video(tmp_path / "a.avi", codec, frames)
    mapped_files = (mapping.path for mapping in psutil.Process().memory_maps())
    libraries = [file for file in mapped_files if "libavutil" in file and "opencv" not in file]
    force_cpu_flags = ctypes.CDLL(libraries[0]).av_force_cpu_flags
    expected = list(Video(path).read((50, 70)))
    force_cpu_flags(0)
    try:
        np.testing.assert_array_equal(list(Video(path).read((50, 70))), expected)
    finally:
        force_cpu_flags(-1)


def test_dim_video_has_the_edges_of_the_original(tmp_path):
    original = Video(write_video(tmp_path / "a.mkv", "ffv1"))
    dim = Video(write_video(tmp_path / "b.mkv", "ffv1", np.rint(FRAMES / 6).astype(np.uint8)))
    assert compute_overlap(read_edges(dim), read_edges(original)) > 0.8


@pytest.mark.parametrize(("mean", "deviation"), [(8, 2), (0, 3), (128, 4), (8, 5)])
def test_compressed_noise_has_almost_no_edges(tmp_path, mean, deviation):
    noise = np.random.default_rng(0).normal(mean, deviation, (20, *SHAPE))
    path = write_video(tmp_path / "a.mp4", frames=noise.clip(0).astype(np.uint8))
    assert read_edges(Video(path)).mean() < 0.005  # photographs have 0.15


def test_alpha_in_video_is_composited(tmp_path):
    frames = np.zeros((3, *SHAPE, 4), np.uint8)
    frames[:, 10:30, 10:30, 3] = 255
    video = Video(write_video(tmp_path / "a.mov", "png", frames))
    np.testing.assert_array_equal(list(video.read(SHAPE)), 255 - frames[..., 3])
