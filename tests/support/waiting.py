import time


def wait_until(get_value, timeout=120, interval=0.1):
    """Return the first true result of `get_value()`."""
    deadline = time.monotonic() + timeout
    while not (value := get_value()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(interval)
    return value
