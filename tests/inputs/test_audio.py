"""Audio decoding."""

import io

import av
import numpy as np
import pytest
from media_samples import FRAMES, write_video
from scipy.io import wavfile

from cortex.inputs.audio import read_wav
from cortex.inputs.containers import is_audio_file

RATE = 48000
TONE = (16000 * np.sin(2 * np.pi * 440 * np.arange(2 * RATE) / RATE)).astype(np.int16)


def write_audio(path, codec, has_cover=False):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, RATE, layout="stereo")
        if has_cover:
            cover = container.add_stream("png")
            cover.cctx.pix_fmt = "gray"
            cover.disposition = av.stream.Disposition.attached_pic
            container.mux(cover.encode(av.VideoFrame.from_ndarray(FRAMES[0], "gray")))
            container.mux(cover.encode())
        frame = av.AudioFrame.from_ndarray(TONE.repeat(2)[None], "s16", "stereo")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec", "has_cover"),
    [
        ("a.mp3", "mp3", False),
        ("cover.mp3", "mp3", True),
        ("a.FLAC", "flac", False),
        ("a.ogg", "libopus", False),
        ("a.m4a", "aac", False),
        ("a.wav", "pcm_s24le", False),
        ("mulaw.wav", "pcm_mulaw", False),
    ],
)
def test_formats_decode_to_the_same_sound(tmp_path, caplog, name, codec, has_cover):
    path = write_audio(tmp_path / name, codec, has_cover)
    samples, rate = read_wav(path)
    assert is_audio_file(path) and rate == RATE and "truncated" not in caplog.text
    assert np.abs(samples[: len(TONE)] - TONE / 2**15).mean() < 0.03


def test_video_is_not_audio(tmp_path):
    assert not is_audio_file(write_video(tmp_path / "a.mp4", frames=FRAMES[:2]))


@pytest.mark.parametrize("size", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_wav_header_with_unknown_sizes(size):
    file = io.BytesIO()
    wavfile.write(file, RATE, TONE)
    content = bytearray(file.getvalue())
    content[4:8] = content[40:44] = size.to_bytes(4, "little")
    np.testing.assert_array_equal(read_wav(io.BytesIO(content))[0], TONE / 2**15)


@pytest.mark.parametrize(("name", "codec"), [("a.flac", "flac"), ("a.mp3", "mp3")])
def test_truncation_is_reported(tmp_path, caplog, name, codec):
    path = write_audio(tmp_path / name, codec)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    assert 0.5 < len(read_wav(path)[0]) / RATE < 1.5 and "truncated" in caplog.text
