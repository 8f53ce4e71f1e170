import pytest
from support.samples import build_mac_network

import cortex
from cortex.errors import CortexError
from cortex.simulator.snapshot import NetworkSnapshot


@pytest.mark.parametrize(
    ("corrupt_state", "expected_message"),
    [
        (lambda state: state["L2"].pop("hold"), '"hold".*missing'),
        (lambda state: state.pop("L3"), "missing"),
        (lambda state: state["L1"].update(up=state["L1"]["up"][:, 1:]), '"up".*shape'),
    ],
)
def test_an_incomplete_or_misshapen_record_is_refused(corrupt_state, expected_message):
    snapshot = NetworkSnapshot.from_simulator(cortex.Simulator(build_mac_network()))
    corrupt_state(snapshot.state)
    with pytest.raises(CortexError, match=expected_message):
        NetworkSnapshot.from_record(snapshot.to_record())
