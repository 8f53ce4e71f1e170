"""Views of a shard's buffers for single steps. They are made once, since indexing is slow."""

from collections.abc import Mapping, Sequence

import numpy as np

from cortex.engine.channel import Channel
from cortex.engine.routes import ShardAssignment, get_output_channel
from cortex.engine.shard_records import PortArrays, RecordingRequest
from cortex.kernels.row_spans import RowSpans
from cortex.network import Network


class StepViews:
    """Views of row 1, the only step of the window. They are valid until the buffers are resized.

    Attributes
    ----------
    inputs : dict of str to array of shape (1, rows, columns, width)
        By input name, the buffer of the shard's box.
    recorded_spans : RowSpans
        The ports that `recordings` request, in order.
    """

    def __init__(
        self,
        network: Network,
        assignment: ShardAssignment,
        input_buffers: Mapping[str, PortArrays],
        channels: Sequence[Channel],
        recordings: Sequence[RecordingRequest],
    ) -> None:
        self.recordings = recordings
        self.inputs = {}
        for spec in network.inputs:
            if box := assignment.input_boxes.get(spec.name):
                shape = (1, box.bottom - box.top, box.right - box.left, spec.width)
                self.inputs[spec.name] = input_buffers[spec.name][spec.kind][1].reshape(shape)
        buffers_by_channel = {channel.id: channel.buffers for channel in channels}
        selections = []
        for request in recordings:
            local_modules = assignment.modules[request["level_index"]]
            units = np.arange(len(local_modules))
            if request["module_indices"] is not None:
                units = np.searchsorted(local_modules, request["module_indices"])
            buffers = buffers_by_channel[get_output_channel(request["level_index"])]
            selections += [(buffers[name], units) for name in request["port_names"]]
        self.recorded_spans = RowSpans(selections)
