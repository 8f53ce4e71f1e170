"""Write the synthetic data that toys.toml reads: a video, a CSV table, a WAV file and episodes.

Each sensor confuses three pairs of the six toys, and no two sensors confuse the same pair.
"""

import argparse
from pathlib import Path

import av
import numpy as np
from scipy.io import wavfile

TOYS = ["ball", "bell", "block", "drum", "duck", "rattle"]
# By toy. Each sensor has a strong feature that identifies a pair of toys, and a noisy feature that
# separates the two toys of the pair.
POSITION, SIZE = [0, 0, 1, 1, 2, 2], [0, 1, 0, 1, 0, 1]
PRESSURE, WARMTH = [0, 1, 1, 2, 2, 0], [0, 0, 1, 0, 1, 1]
OCTAVE, DETUNING = [0, 1, 2, 0, 1, 2], [0, 0, 0, 1, 1, 1]

VIDEO_RATE = 30
TOUCH_RATE = 1000
AUDIO_RATE = 16000
FILE_NAMES = ("camera.mp4", "touch.csv", "microphone.wav", "episodes.csv")


def write_video(path, toy_indices, rng):
    """Write a bright disc whose position and radius depend on the toy."""
    rows, columns = np.indices((48, 64))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=VIDEO_RATE, width=64, height=48)
        for toy in toy_indices:
            radius = 7 + 2 * SIZE[toy] + rng.normal(0, 1)
            for x, y in rng.normal((16 + 16 * POSITION[toy], 24), 1, (VIDEO_RATE, 2)):
                image = np.where(np.hypot(columns - x, rows - y) < radius, 220, 40)
                frame = av.VideoFrame.from_ndarray(image.astype(np.uint8), "gray")
                container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_touch_table(path, toy_indices, rng):
    """Write a table that has random gaps of 0.2 s, and ends 1.5 s before the other recordings."""
    means = np.column_stack([np.take(PRESSURE, toy_indices), np.take(WARMTH, toy_indices)])
    means = means + rng.normal(0, (0.1, 0.5), means.shape)
    values = rng.normal(np.repeat(means, TOUCH_RATE, axis=0), 0.5)
    gap_length = TOUCH_RATE // 5
    is_gap = rng.random(len(values) // gap_length) < 0.1
    values[np.repeat(is_gap, gap_length)] = np.nan
    table = np.column_stack([np.arange(len(values)) / TOUCH_RATE, values])
    table = table[: -int(1.5 * TOUCH_RATE)]
    np.savetxt(path, table, "%.3f", ",", header="time,pressure,warmth", comments="")


def write_audio(path, toy_indices, rng):
    """Write a noisy tone whose frequency depends on the toy."""
    frequencies = 400 * 2.0 ** np.take(OCTAVE, toy_indices)
    frequencies *= 1 + 0.12 * np.take(DETUNING, toy_indices) + rng.normal(0, 0.06, len(toy_indices))
    sound = 0.3 * np.sin(2 * np.pi * np.cumsum(np.repeat(frequencies, AUDIO_RATE)) / AUDIO_RATE)
    wavfile.write(path, AUDIO_RATE, (20000 * rng.normal(sound, 0.05)).astype(np.int16))


def record(directory, episode_count=120, seed=0):
    """Write all of `FILE_NAMES` to `directory`. Each episode shows one toy for one second."""
    rng = np.random.default_rng(seed)
    toy_indices = rng.permutation(np.arange(episode_count) % len(TOYS))
    directory.mkdir(parents=True, exist_ok=True)
    write_video(directory / "camera.mp4", toy_indices, rng)
    write_touch_table(directory / "touch.csv", toy_indices, rng)
    write_audio(directory / "microphone.wav", toy_indices, rng)
    lines = [f"{second},{second + 1},{TOYS[toy]}\n" for second, toy in enumerate(toy_indices)]
    (directory / "episodes.csv").write_text("start,end,label\n" + "".join(lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default_directory = Path(__file__).parents[2] / "runs/toys-data"
    parser.add_argument("--out", type=Path, default=default_directory, help="output directory")
    parser.add_argument("--episodes", type=int, default=120, help="number of episodes")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if any((args.out / name).exists() for name in FILE_NAMES):
        parser.error(f"{args.out} already contains recordings; pass another --out")
    record(args.out, args.episodes, args.seed)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
