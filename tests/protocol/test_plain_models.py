"""What a plain model returns or remembers is refused unless it can be recorded and saved."""

import numpy as np
import pytest

import cortex
from cortex import Port
from cortex.errors import ModuleError


def step_model(port, row=(), initial=0, remembered=0, port_name="out"):
    class Scripted(cortex.PlainModel):
        def ports(self, up):
            return {"out": port}

        def initial(self, sources, rng):
            return {"note": initial}

        def commit(self, memory, view):
            memory["note"] = remembered
            return {port_name: row}

    network = cortex.Network(cortex.Input("x", (1,)), cortex.Level("L1", Scripted()))
    return cortex.Simulator(network).step([1])["L1"].out


@pytest.mark.parametrize(
    ("port", "row", "message"),
    [
        (Port("codes", 2, 8), [7, 70000], "70000.*-1 to 7"),
        (Port("codes", 2, 8), [9, 0], "9.*-1 to 7"),
        (Port("indices", 2, 8), [1.5], "1.5.*whole numbers"),
        (Port("bits", 2), [0.7, 0], "0.7.*0 or 1"),
        (Port("dense", number="uint8"), 300, "300.*0 to 255"),
        (Port("dense"), 1e300, "1e\\+300.*float32"),
        (Port("dense", 2), [1, 2, 3], "3 values.*width is 2"),
        (Port("dense"), None, "numbers"),
    ],
)
def test_a_row_that_its_port_cannot_hold_is_refused(port, row, message):
    with pytest.raises(ModuleError, match=f'L1\\[0\\].*port "out".*{message}'):
        step_model(port, row)


def test_a_short_row_is_padded():
    assert step_model(Port("indices", 3, 8), [7]).tolist() == [[7, -1, -1]]


def test_an_undeclared_port_is_refused():
    with pytest.raises(ModuleError, match=r'port "x", which ports\(\) does not declare.*out'):
        step_model(Port("dense"), 1, port_name="x")


@pytest.mark.parametrize(
    "value", [None, "text", {"a": 1}, [[1], [1, 2]], 1j, np.datetime64(0, "s")]
)
@pytest.mark.parametrize("argument", ["initial", "remembered"])
def test_memory_that_cannot_be_saved_is_refused_by_key(argument, value):
    with pytest.raises(ModuleError, match='memory "note"'):
        step_model(Port("dense"), **{argument: value})
