"""Defers Ctrl-C until every module has finished the same step."""

# The `signal` module wraps this one in enum conversions, which cost 15 µs per step.
import _signal as signal  # type: ignore[import-not-found]
from types import FrameType


class DeferredInterrupt:
    """A context in which the first SIGINT is raised on exit, and a second one immediately.

    It does nothing outside the main thread, or if the program has its own SIGINT handler.
    """

    is_pending = False
    _is_installed = False

    def __enter__(self) -> DeferredInterrupt:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            try:
                signal.signal(signal.SIGINT, self._handle_signal)
            except ValueError:  # this is not the main thread
                return self
            self._is_installed = True
        return self

    def _handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if self.is_pending:
            raise KeyboardInterrupt
        self.is_pending = True

    def __exit__(self, exception_type: object, *_: object) -> None:
        if self._is_installed:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.is_pending and exception_type is None:
            raise KeyboardInterrupt
