"""The data source "pictures": videos, image directories and NumPy files."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from msgspec import Meta

from cortex.encoders.edges import Edges
from cortex.encoders.oriented_edges import OrientedEdges
from cortex.errors import ConfigError, InputError, UnknownNameError
from cortex.experiment.data_sources.base import DataReader, DataSource, InputChunk, resolve_path
from cortex.experiment.data_sources.image_tracks import InputTrack
from cortex.inputs.pixels import PixelMode
from cortex.inputs.video import Video
from cortex.network import Network
from cortex.protocol import Array, PositiveInt

_Paths = str | Annotated[tuple[str, ...], Meta(min_length=1)]


class ImageData(DataSource):
    """Frames from videos, image directories or NumPy files.

    Parameters
    ----------
    path : str, tuple of str, or a dict of them by input name, optional
        One or more clips: files, or directories of images or of videos. The default is a pan
        across two photographs.
    edges : Edges, default Edges()
        The edge detector for an input of width 1.
    episode : int, optional
        Steps per episode. Each clip also starts an episode.
    pixels : {"normalized", "8-bit"}, default "normalized"
        How pixels are converted to gray. "8-bit" uses the decoders' own conversion, which ignores
        alpha, mirroring and further pages, and never changes the exposure.
    auto_exposure : bool, default True
        Whether each dim or low-contrast frame is amplified before edge detection.
    oriented_edges : OrientedEdges, default OrientedEdges()
        The edge detector for an input of width 8.
    noise : float, default 0
        The standard deviation, in gray levels, of Gaussian noise that is added to each resized
        image. In an array of encoded frames, each bit is inverted with probability `noise / 255`.
    upside_down : bool, default False
        Whether each frame is rotated by 180 degrees.
    """

    kind: ClassVar[str] = "pictures"
    legacy_defaults: ClassVar[dict[str, Any]] = {"pixels": "8-bit", "auto_exposure": False}

    path: _Paths | Mapping[str, _Paths] | None = None
    edges: Edges = Edges()
    episode: PositiveInt | None = None
    pixels: PixelMode = "normalized"
    auto_exposure: bool = True
    oriented_edges: OrientedEdges = OrientedEdges()
    noise: Annotated[float, Meta(ge=0, le=255)] = 0.0
    upside_down: bool = False

    @property
    def is_perturbed(self) -> bool:
        return self.upside_down or self.noise > 0

    def resolve_paths(self, base_directory: Path, input_path: Path | None) -> Self:
        if input_path is not None:
            return replace(self, path=str(input_path.absolute()))
        return self.replace_paths(lambda path: str(resolve_path(base_directory, path)))

    def replace_paths(self, convert_path: Callable[[str], str]) -> Self:
        def convert(paths: _Paths) -> _Paths:
            return convert_path(paths) if isinstance(paths, str) else (*map(convert_path, paths),)

        if isinstance(self.path, Mapping):
            return replace(self, path={name: convert(paths) for name, paths in self.path.items()})
        return replace(self, path=convert(self.path)) if self.path else self

    def get_required_ports(self, network: Network) -> Mapping[str, tuple[str, ...]]:
        if not has_episodic_top(network):
            return {}
        return {network.levels[-1].name: ("codes", "familiarity", "new")}  # for the moment index

    def open(self, network: Network) -> ImageDataReader:
        input_names = [network_input.name for network_input in network.inputs]
        paths = self.path if isinstance(self.path, Mapping) else {input_names[0]: self.path or ()}
        for name in paths:
            if name not in input_names:
                raise UnknownNameError("input", name, input_names)
        tracks = []
        for index, target in enumerate(network.inputs):
            if target.name not in paths:
                raise ConfigError(
                    f'the input "{target.name}" has no file; make path a table keyed by input name'
                )
            value = paths[target.name]
            clip_paths = [value] if isinstance(value, str) else value
            tracks.append(InputTrack(target, clip_paths, self, (network.seed, index)))
        widths = {track.target.width for track in tracks if track.encoder}
        if self.edges != Edges() and widths == {OrientedEdges.DIRECTION_COUNT}:
            raise ConfigError(
                "data.edges applies to an input of width 1; for width 8, set data.oriented_edges"
            )
        return ImageDataReader(tracks, self.episode)


def has_episodic_top(network: Network) -> bool:
    """Return whether the last level of `network` stores moments that can be queried."""
    return network.levels[-1].model.model_name == "episodic-sparsey"


class ImageDataReader(DataReader):
    """Reads a track for each input. The clips of the first track determine the episodes."""

    def __init__(self, tracks: list[InputTrack], episode_length: int | None) -> None:
        self.tracks = tracks
        self._episode_length = episode_length
        sources = [reader.source for track in tracks for reader in track.readers]
        self._videos = [source for source in sources if isinstance(source, Video)]
        self._clip_starts = np.cumsum([0, *(clip.frame_count for clip in tracks[0].clips[:-1])])
        self.files = [path for source in sources for path in source.files]
        self.length = tracks[0].length
        if any(track.length != self.length for track in tracks):
            counts = (f'"{track.target.name}" has {track.length}' for track in tracks)
            raise InputError(f"the inputs differ in their number of frames: {', '.join(counts)}")

    @property
    def is_seekable(self) -> bool:
        return all(video.index.is_seekable for video in self._videos)

    def get_seek_hint(self) -> Any:
        return [video.index.is_seekable for video in self._videos]

    def read(self, start: int, hint: Any) -> Iterator[InputChunk]:
        for video, was_seekable in zip(self._videos, hint or (), strict=False):
            if was_seekable is False:  # an earlier read found a packet that has no frame
                video.index.is_seekable = False
        # Tracks yield chunks of different lengths, so each keeps its surplus frames pending.
        chunks = {track.target.name: track.read_chunks(start) for track in self.tracks}
        no_frames = np.zeros(0)
        pending = dict.fromkeys(chunks, no_frames)
        step = start
        while True:
            for name, track_chunks in chunks.items():
                if not len(pending[name]):
                    pending[name] = next(track_chunks, no_frames)
            step_count = min(map(len, pending.values()))
            if not step_count:
                return
            frames = {name: rows[:step_count] for name, rows in pending.items()}
            yield InputChunk(frames, self._find_episode_starts(step, step_count))
            pending = {name: rows[step_count:] for name, rows in pending.items()}
            step += step_count

    def _find_episode_starts(self, first_step: int, step_count: int) -> Array:
        steps = np.arange(first_step, first_step + step_count)
        clip_indices = np.searchsorted(self._clip_starts, steps, side="right") - 1
        frame_indices = steps - self._clip_starts[clip_indices]
        if self._episode_length is not None:
            frame_indices %= self._episode_length
        return np.flatnonzero(frame_indices == 0)
