"""The encoder for dates and times."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from cortex.errors import ConfigError
from cortex.kernels import htm as kernels
from cortex.models.htm.encoders.base import Encoder, EncoderField
from cortex.models.htm.encoders.conversions import convert_to_seconds
from cortex.protocol import Source

SECONDS_PER_DAY = 86_400

ActiveBitCount = Annotated[int, Meta(ge=0, le=2**16)]


class DateEncoder(Encoder):
    """Encodes the local clock time of a datetime, date, ISO string or Unix time.

    Time zones are ignored. As the model of a level, it reads float64 seconds since 1970. Each
    parameter is the number of active bits of one field, and 0 omits the field.

    Parameters
    ----------
    time_of_day : int, default 21
        Codes overlap within 4 hours.
    day_of_week : int, default 21
        Codes overlap within 1 day.
    weekend : int, default 0
        Separates Saturday and Sunday from the other days.
    season : int, default 0
        Codes overlap within 3 months.
    """

    model_name: ClassVar[str] = "htm.date"

    time_of_day: ActiveBitCount = 21
    day_of_week: ActiveBitCount = 21
    weekend: ActiveBitCount = 0
    season: ActiveBitCount = 0

    def check(self) -> None:
        if not self.list_fields():
            raise ConfigError("a date encoder needs active bits in at least one part")

    def list_fields(self) -> list[EncoderField]:
        periodic, weekend = kernels.FIELD_PERIODIC, kernels.FIELD_WEEKEND
        day, week = SECONDS_PER_DAY, 7 * SECONDS_PER_DAY
        monday, sunday = 4 * day, 3 * day  # 1970-01-01 was a Thursday
        fields = [
            EncoderField(periodic, 6 * self.time_of_day, self.time_of_day, unit=day),
            EncoderField(periodic, 7 * self.day_of_week, self.day_of_week, monday, week),
            EncoderField(weekend, 2 * self.weekend, self.weekend, sunday, week),
            EncoderField(periodic, 4 * self.season, self.season, unit=365.2425 * day),
        ]
        return [field for field in fields if field.active_count]

    def reads(self, source: Source) -> Sequence[str]:
        if source.port.dtype == np.float32:
            raise ConfigError(f'"{source.name}" is too coarse for times; set number to "float64"')
        return super().reads(source)

    def convert_value(self, value: Any) -> Sequence[float]:
        return (convert_to_seconds(value),)
