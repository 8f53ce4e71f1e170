"""Conversion of users' values and times to floats."""

import datetime
import math
from typing import Any

import numpy as np

from cortex.errors import InputError

_EPOCH = datetime.datetime(1970, 1, 1)


def convert_to_float(value: Any) -> float:
    """Return `value` as a float, or NaN for None. Raise `InputError` if it is not a number."""
    try:
        return math.nan if value is None else float(value)
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{value!r:.60} is not a number") from None


def convert_to_seconds(time: Any) -> float:
    """Return the seconds since 1970 of a datetime, date, ISO string or number, in local time."""
    if isinstance(time, str):
        try:
            time = datetime.datetime.fromisoformat(time)
        except ValueError:
            raise InputError(f"{time!r:.60} is not a time such as 2024-01-31 23:30") from None
    if isinstance(time, np.datetime64):
        return float((time - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if isinstance(time, datetime.datetime):
        return (time.replace(tzinfo=None) - _EPOCH).total_seconds()
    if isinstance(time, datetime.date):
        return (time - _EPOCH.date()).total_seconds()
    return convert_to_float(time)
