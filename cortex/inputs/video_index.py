"""An index of a video's packets, with which decoding can start at a key frame.

Timestamps can be missing or repeated, so frames are identified by packet number: the position of
their packet in decoding order. The decoder is given it in place of the timestamp, and returns it
as `frame.pts`.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer
from av.video.frame import PictureType

from cortex.errors import InputError
from cortex.inputs.containers import find_video_stream, is_truncated_asf, open_container

_REORDER_LIMIT = 17  # a frame is displayed fewer than this many frames from its decoding position
# Besides intra-only codecs, these have one frame per packet, and key frames that reset all state.
_SEEKABLE_CODECS = {
    "h264",
    "hevc",
    "vp9",
    "av1",
    "mpeg1video",
    "mpeg2video",
    "mpeg4",
    "msmpeg4v3",
    "ffv1",
}
_MAX_PLACEHOLDER_BYTES = 8  # an MPEG-4 packet this small may encode no frame
_DURATION_TOLERANCE_FRAMES = 2.5
_TRANSPORT_PACKET_SIZES = (188, 192, 204)


class KeyPacket(NamedTuple):
    number: int
    timestamp: int | None
    byte_offset: int | None


class VideoIndex:
    """The frame count and key frames of the video at `path`. Instances can be pickled."""

    def __init__(self, path: Path, bit_exact: bool) -> None:
        self._path = path
        self._bit_exact = bit_exact
        self._key_packets: list[KeyPacket] = []
        self._packet_count = 0
        self._skipped_count = 0  # initial packets that lack their reference frames
        self.is_seekable = True
        self.is_truncated = False
        self.declared_frame_count: int | None = None  # known only for some truncated files
        self._scan_packets()
        self.frame_count = self._count_frames()

    @contextmanager
    def open_stream(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        with open_container(self._path, "a video") as container:
            stream = find_video_stream(container)
            if stream is None or stream.codec_context is None:
                raise InputError(f"{self._path} contains no video stream that can be decoded")
            stream.cctx.thread_type = "AUTO"
            if self._bit_exact:
                stream.cctx.options = {"flags": "+bitexact"}
            yield container, stream

    def get_seek_indices(self) -> list[int]:
        """Return ascending frame indices at which `decode_frames` starts cheaply: key frames.

        In an open group of pictures, the key frame is a few frames later than its index here, so
        a read from that index decodes the preceding group too.
        """
        packets = self._key_packets if self.is_seekable else []
        indices = (packet.number - self._skipped_count for packet in packets)
        return [0, *(index for index in indices if 0 < index < self.frame_count)]

    def decode_frames(self, start: int) -> Iterator[av.VideoFrame]:
        """Yield the frames of a serial read, from index `start` to the end."""
        key_count = bisect_right(
            self._key_packets, start + self._skipped_count, key=lambda packet: packet.number
        )
        # The later key frame can lie after `start` in display order; the earlier one cannot.
        candidates = self._key_packets[1:key_count][-2:] if self.is_seekable else []
        for key_packet in reversed(candidates):
            frames = self._decode_from_key_frame(key_packet)
            first_index, first_frame = next(frames, (start + 1, None))
            if first_frame is not None and first_index <= start:
                indexed_frames = chain([(first_index, first_frame)], frames)
                break
        else:
            indexed_frames = chain(enumerate(self._decode_packets(None)))
        recent_numbers: deque[int] = deque(maxlen=_REORDER_LIMIT)
        for index, frame in indexed_frames:
            number = frame.pts or 0
            if frame.key_frame and len(recent_numbers) == _REORDER_LIMIT:
                leading_count = sum(recent > number for recent in recent_numbers)
                if index != number + leading_count - self._skipped_count:
                    self.is_seekable = False  # the decoder dropped or added a frame
            if frame.is_corrupt:
                self.is_seekable = False  # error concealment depends on earlier frames
            recent_numbers.append(number)
            if index >= start:
                yield frame

    def _scan_packets(self) -> None:
        end_seconds = 0.0  # of all streams, since the declared duration includes the audio
        corrupt_numbers = []
        timestamps = []
        with self.open_stream() as (container, stream):
            codec = stream.cctx.codec
            self.is_seekable = codec.intra_only or codec.canonical_name in _SEEKABLE_CODECS
            for packet in self._demux_packets(container):
                timestamp = packet.dts if packet.pts is None else packet.pts
                if timestamp is not None and packet.time_base:
                    end = (timestamp + (packet.duration or 0)) * float(packet.time_base)
                    end_seconds = max(end_seconds, end)
                if packet.stream_index != stream.index or packet.is_discard:
                    continue
                if packet.is_keyframe:
                    self._key_packets.append(KeyPacket(self._packet_count, timestamp, packet.pos))
                if packet.is_corrupt:
                    corrupt_numbers.append(self._packet_count)
                if codec.name == "mpeg4" and packet.size <= _MAX_PLACEHOLDER_BYTES:
                    self.is_seekable = False
                timestamps.append(packet.pts)
                self._packet_count += 1
            self._compare_with_header(container, stream, end_seconds)
            if container.format.name == "asf" and is_truncated_asf(self._path):
                self.is_truncated = True
            is_last_packet_cut = self._packet_count - 1 in corrupt_numbers
            if container.format.name == "mpegts":
                byte_count = container.size or 0
                is_last_packet_cut = all(byte_count % size for size in _TRANSPORT_PACKET_SIZES)
        if is_last_packet_cut:
            self.is_truncated = True
            if self._bit_exact:  # a decoder would invent the missing part, or fail
                self._packet_count -= 1
        self.timestamps = np.unique(
            [time for time in timestamps[: self._packet_count] if time is not None]
        )
        if any(number < self._packet_count for number in corrupt_numbers):
            self.is_seekable = False

    def _compare_with_header(
        self, container: InputContainer, stream: av.VideoStream, end_seconds: float
    ) -> None:
        """Detect truncation by duration, since edit lists make a header's frame count too high."""
        declared_seconds = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # FFmpeg scales its duration by the file's size
            declared_seconds = float(stream.frames * (stream.time_base or 0))
        if not end_seconds or not self._packet_count:
            return
        estimated_count = self._packet_count * declared_seconds / end_seconds
        declared_count = stream.frames or round(estimated_count)
        is_short = estimated_count > self._packet_count + _DURATION_TOLERANCE_FRAMES
        if is_short and declared_count > self._packet_count:
            self.is_truncated = True
            self.declared_frame_count = declared_count

    def _count_frames(self) -> int:
        """Decode the first frames, to find the packets that yield none."""
        probe_count = 2 * _REORDER_LIMIT
        numbers = [frame.pts or 0 for frame in islice(self._decode_packets(None), probe_count)]
        if len(numbers) < probe_count:
            self._skipped_count = self._packet_count - len(numbers)
            self.is_seekable = False
            return len(numbers)
        skipped_numbers = set(range(min(numbers[_REORDER_LIMIT:]))) - set(numbers)
        self._skipped_count = len(skipped_numbers)
        if max(skipped_numbers, default=0) > min(numbers[1:]) or len(set(numbers)) < probe_count:
            self.is_seekable = False  # for example, each field has its own packet
        return self._packet_count - self._skipped_count

    def _decode_from_key_frame(self, key: KeyPacket) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield (index, frame) from `key`, or nothing if decoding cannot start there."""
        frames = self._decode_packets(key)
        try:
            first_frames = islice(frames, _REORDER_LIMIT)
            key_frame = next((frame for frame in first_frames if frame.pts == key.number), None)
            following = list(islice(frames, _REORDER_LIMIT))
        except InputError:
            return
        if key_frame is None or key_frame.pict_type != PictureType.I or key_frame.is_corrupt:
            return
        # The packets between the key frame's and `next_number` are displayed before the key frame.
        next_number = min((frame.pts or 0 for frame in following), default=self._packet_count)
        key_index = next_number - 1 - self._skipped_count
        yield from enumerate(chain([key_frame], following, frames), key_index)

    def _decode_packets(self, key: KeyPacket | None) -> Iterator[av.VideoFrame]:
        """Yield the decoder's output for the packets from `key`, or from the first."""
        first_number = key.number if key else 0
        # Where the container cannot seek, earlier packets are read but not decoded.
        for use_seek in (True, False) if key else (False,):
            with self.open_stream() as (container, stream):
                packets = self._demux_packets(container, stream)
                number = 0
                if key and use_seek:
                    key_packet = _seek_packet(container, stream, packets, key)
                    if key_packet is None:
                        continue
                    packets, number = chain([key_packet], packets), key.number
                for packet in packets:
                    if number >= self._packet_count:
                        break
                    if number >= first_number:
                        packet.pts, packet.dts = number, None
                        yield from stream.decode(packet)
                    if not packet.is_discard:
                        number += 1
                yield from stream.decode(None)
                return

    def _demux_packets(
        self, container: InputContainer, *streams: av.VideoStream
    ) -> Iterator[av.Packet[av.VideoStream]]:
        try:
            packets = (packet for packet in container.demux(*streams) if packet.size)
            yield from cast("Iterator[av.Packet[av.VideoStream]]", packets)
        except av.InvalidDataError:
            self.is_truncated = True


def _seek_packet(
    container: InputContainer,
    stream: av.VideoStream,
    packets: Iterator[av.Packet[av.VideoStream]],
    key: KeyPacket,
) -> av.Packet[av.VideoStream] | None:
    """Advance `packets` to `key`, recognized by its byte offset, or return None on a miss."""
    if key.timestamp is None or key.byte_offset is None:
        return None
    with suppress(av.FFmpegError):
        container.seek(key.timestamp, stream=stream)
        for packet in packets:
            if packet.pos is not None and packet.pos >= key.byte_offset:
                return packet if packet.pos == key.byte_offset and packet.is_keyframe else None
    return None
