"""Decoding of a byte stream into lines, without blocking for more than the next line."""

import codecs
import io
import re
from collections import deque
from collections.abc import Iterator

from cortex.errors import ConfigError, InputError

_MAX_LINE_LENGTH = 2**24
_READ_BYTES = 2**18


class LineReader(Iterator[str]):
    """Iterates over the lines of `stream`. `encoding` and `errors` are as for `bytes.decode`."""

    def __init__(self, stream: io.BufferedIOBase, source: str, encoding: str, errors: str) -> None:
        check_encoding(encoding)
        self._encoding = codecs.lookup(encoding).name
        codec = "utf-8-sig" if self._encoding == "utf-8" else encoding
        decoder = codecs.getincrementaldecoder(codec)(errors)
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._stream = stream
        self._source = source
        self._partial_line = ""
        self._decoded_line_count = 0
        self.buffered_lines: deque[str] = deque()  # available without blocking

    def __next__(self) -> str:
        while not self.buffered_lines:
            data = self._stream.read1(_READ_BYTES)
            is_at_end = not data
            text = self._partial_line + self._decode_bytes(data, is_at_end)
            *complete_lines, self._partial_line = text.split("\n")
            self._decoded_line_count += len(complete_lines)
            self.buffered_lines.extend([f"{line}\n" for line in complete_lines])
            if len(self._partial_line) > _MAX_LINE_LENGTH:
                raise InputError(
                    f"a line is longer than {_MAX_LINE_LENGTH:,} characters; expected a CSV table"
                )
            if is_at_end and not self.buffered_lines:
                if not self._partial_line:
                    raise StopIteration
                self.buffered_lines.append(self._partial_line)
                self._partial_line = ""
        return self.buffered_lines.popleft()

    def iterate_chunks(self) -> Iterator[list[str]]:
        """Yield the remaining lines in lists, which avoids a call of `__next__` per line."""
        for line in self:
            chunk = [line, *self.buffered_lines]
            self.buffered_lines.clear()
            yield chunk

    def _decode_bytes(self, data: bytes, is_at_end: bool) -> str:
        try:
            return self._decoder.decode(data, is_at_end)
        except UnicodeDecodeError as error:
            valid_text = error.object[: error.start].decode(self._encoding, "replace")
            line_number = self._decoded_line_count + len(re.split(r"\r\n?|\n", valid_text))
            raise InputError(
                f"{self._source}, line {line_number}: byte 0x{error.object[error.start]:02x} is "
                f"not valid {self._encoding.upper()}; set --encoding (in an experiment, encoding) "
                'to the encoding of the file, such as "windows-1252" or "utf-16"'
            ) from None


def check_encoding(encoding: str) -> None:
    """Raise ConfigError unless `encoding` names a text encoding."""
    try:
        "a".encode(encoding)
    except LookupError, ValueError:
        raise ConfigError(
            f'unknown encoding "{encoding}"; expected a name such as "utf-8" or "windows-1252"'
        ) from None
