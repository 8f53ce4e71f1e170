"""What a run records when its experiment file does not say, and how much disk that takes."""

from dataclasses import replace
from math import ceil, prod

from cortex.engine.recording import Record, select_recordings
from cortex.errors import ConfigError
from cortex.experiment.config import Experiment
from cortex.network import Network

_MAX_FULL_RECORDING_BYTES = 256 * 2**20  # above this, only sampled steps are recorded
_MAX_SAMPLED_BYTES = 32 * 2**20
_MIN_SAMPLE_COUNT = 4
_MAX_SAMPLE_COUNT = 1000


def resolve_records(experiment: Experiment, step_count: int) -> Experiment:
    """Return `experiment` with an explicit `record` that includes the ports its data requires."""
    network = experiment.network
    required_ports = experiment.data.get_required_ports(network)
    records = experiment.record
    if records is None:
        records = _choose_default_records(network, step_count, set(required_ports))
    for selection in select_recordings(network, records):
        if selection.name not in required_ports:
            continue
        ports = required_ports[selection.name]
        is_complete = selection.stride == 1 and selection.modules is None
        if not (is_complete and selection.ports.keys() >= set(ports)):
            raise ConfigError(
                f"this data source requires the ports {', '.join(ports)} of level "
                f'"{selection.name}" to be recorded for all modules with stride = 1'
            )
    recorded_levels = {record.level for record in records}
    required_records = [
        Record(level, ports=ports)
        for level, ports in required_ports.items()
        if level not in recorded_levels
    ]
    return replace(experiment, record=(*records, *required_records))


def choose_input_stride(experiment: Experiment, step_count: int) -> int | None:
    """Return the stride at which inputs are sampled for the report, or None if they are too large.

    It is a multiple of the first recording's stride, so each sample has a matching recorded row.
    """
    stride = _choose_sample_stride(_count_input_bytes(experiment.network), step_count)
    if stride is None:
        return None
    record_stride = experiment.record[0].stride if experiment.record else 1
    return ceil(stride / record_stride) * record_stride


def estimate_recording_bytes(
    experiment: Experiment, input_stride: int | None, step_count: int
) -> int:
    """Return the size of the recordings and input samples of `step_count` steps."""
    bytes_per_step = _count_recorded_bytes(experiment.network, experiment.record)
    if input_stride:
        bytes_per_step += _count_input_bytes(experiment.network) / input_stride
    return int(step_count * bytes_per_step)


def _choose_default_records(
    network: Network, step_count: int, required_levels: set[str]
) -> tuple[Record, ...]:
    """Record every step if that is small, else samples. `required_levels` are never sampled."""
    bytes_per_step = _count_recorded_bytes(network, None)
    stride: int | None = 1
    if bytes_per_step * step_count > _MAX_FULL_RECORDING_BYTES:
        stride = _choose_sample_stride(bytes_per_step, step_count)
    if stride is None:
        return ()
    levels = [name for name in network.index if stride == 1 or name not in required_levels]
    return tuple(Record(name, stride=stride) for name in levels)


def _choose_sample_stride(bytes_per_step: float, step_count: int) -> int | None:
    sample_count = min(_MAX_SAMPLE_COUNT, _MAX_SAMPLED_BYTES // bytes_per_step)
    return ceil(step_count / sample_count) if sample_count >= _MIN_SAMPLE_COUNT else None


def _count_input_bytes(network: Network) -> int:
    """Return the size of one step of all inputs."""
    return sum(prod(source.grid) * source.port.nbytes for source in network.inputs)


def _count_recorded_bytes(network: Network, records: tuple[Record, ...] | None) -> float:
    """Return the mean bytes per step of `records`; None selects all levels."""
    return sum(selection.bytes_per_step for selection in select_recordings(network, records))
