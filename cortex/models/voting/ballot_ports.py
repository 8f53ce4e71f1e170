"""The ports through which a module publishes its votes."""

from cortex.errors import ConfigError
from cortex.kernels.links import POSE_SIZE
from cortex.protocol import Port, Source

_UNIT_ID_COUNT = 2**31 - 1


def ballot(width: int, poses: bool = False) -> dict[str, Port]:
    """Return the ports of a ballot: the votes that one module publishes in one round.

    Parameters
    ----------
    width : int
        The maximum number of entries.
    poses : bool, default False
        Whether each entry has a pose.

    Returns
    -------
    dict of str to Port
        "units" : (width,) ids. The first -1 ends the ballot.
        "strengths" : (width,) floats.
        "confidence" : (width,) floats. Links are learned from the entries above 0.
        "poses" : (width * 12,) floats, only with `poses`. A pose is the row-major rotation from
        model to world, then the model's origin in the world. One that contains NaN is ignored.
    """
    ports = {
        "units": Port("indices", width, _UNIT_ID_COUNT),
        "strengths": Port("dense", width),
        "confidence": Port("dense", width),
    }
    if poses:
        ports["poses"] = Port("dense", width * POSE_SIZE)
    return ports


def read_ballot(source: Source, poses: bool = True) -> list[str]:
    """Return the names of the ports that a model's `reads` should request from a source of votes.

    Parameters
    ----------
    source : Source
        A subscription with the role "vote".
    poses : bool, default True
        If False, the source's poses are not sent to the receiver.

    Returns
    -------
    list of str

    Raises
    ------
    ConfigError
        If the ports of `source` are not those of `ballot`.
    """
    if source.ports != ballot(source.port.width, "poses" in source.ports):
        raise ConfigError(
            f'the votes of "{source.name}" must have the ports of voting.ballot, with the same '
            f"types and widths (declared: {', '.join(source.ports)})"
        )
    return [name for name in source.ports if poses or name != "poses"]
