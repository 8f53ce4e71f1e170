"""The kinds of data that an experiment can read."""

import pkgutil

from cortex.errors import UnknownNameError
from cortex.experiment.data_sources.base import DataSource

# Each value of `data.kind`, and its class as "module:Class". Classes are imported on use.
DATA_SOURCES = {
    "pictures": "cortex.experiment.data_sources.images:ImageData",
    "sensors": "cortex.experiment.data_sources.sensors:SensorData",
    "objects": "cortex.experiment.data_sources.objects:ObjectData",
    "rgbd": "cortex.experiment.data_sources.rgbd:RgbdData",
}


def find_data_source(kind: object) -> type[DataSource]:
    """Return the class that parses a [data] table of this `kind`."""
    if not isinstance(kind, str) or kind not in DATA_SOURCES:
        raise UnknownNameError("kind", kind, DATA_SOURCES)
    return pkgutil.resolve_name(DATA_SOURCES[kind])
