"""The parameters of the links through which a module receives votes."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from cortex.kernels.links import FRAME_SIZE, LINK_DTYPE, ROW_HEADER_DTYPE
from cortex.protocol import Params, Source, UnitInterval

_ESTIMATED_ROWS_PER_SENDER = 16
_HASH_INDEX_BYTES_PER_ROW = 8
_FRAME_BYTES = 4 * FRAME_SIZE


class Voting(Params):
    """How a module learns links from its senders' unit ids to its own, and applies them to votes.

    Parameters
    ----------
    mode : {"associative", "shared", "none"}, default "associative"
        "associative" learns links. The other two are experimental controls: "shared" passes ids
        unchanged, and "none" discards all votes.
    threshold : float in [0, 1], default 0.25
        The minimum strength of a link that passes votes.
    forgetting : float in [0, 1), default 0.002
        The fraction by which the counts of a sender's unit decay each time that it is confident.
    prune : float, default 0.5
        A link whose count decays below this value is removed.
    fan : int, default 8
        The maximum number of links from one unit of a sender.
    capacity : int, default 4096
        The average number of units kept per sender. Those with the lowest counts are evicted.
    """

    mode: Literal["associative", "shared", "none"] = "associative"
    threshold: UnitInterval = 0.25
    forgetting: Annotated[float, Meta(ge=0, lt=1)] = 0.002
    prune: Annotated[float, Meta(ge=0, le=1e6)] = 0.5
    fan: Annotated[int, Meta(ge=1, le=4096)] = 8
    capacity: Annotated[int, Meta(ge=4, le=2**20)] = 4096

    def state_bytes(self, sources: Sequence[Source]) -> int:
        """Estimate the size of one module's links early in learning. They grow with new units.

        Parameters
        ----------
        sources : sequence of Source
            The module's subscriptions. Only those with the role "vote" count.

        Returns
        -------
        int
            The size in bytes.
        """
        byte_count = 0
        for source in sources:
            if source.role == "vote":
                link_bytes = LINK_DTYPE.itemsize + (_FRAME_BYTES if "poses" in source.ports else 0)
                row_bytes = ROW_HEADER_DTYPE.itemsize + self.fan * link_bytes
                row_count = source.fan_in * _ESTIMATED_ROWS_PER_SENDER
                byte_count += row_count * (row_bytes + _HASH_INDEX_BYTES_PER_ROW)
        return byte_count
