import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.samples import build_mac_network

import cortex
from cortex import Input, Level, Network, Subscription
from cortex.network import geometry
from cortex.sparsey import Sparsey

grid_shapes = st.tuples(st.integers(1, 12), st.integers(1, 12))


@given(grid=grid_shapes, source=grid_shapes, overlap=st.integers(0, 3))
def test_fields_cover_the_source_and_parents_are_their_reverse(grid, source, overlap):
    field = tuple(
        min(-(-units // modules) + overlap, units)
        for units, modules in zip(source, grid, strict=True)
    )
    fields, units = (
        geometry.build_fields(grid, source, field, "rectangle"),
        np.arange(np.prod(source)),
    )
    table = fields.build_table(np.arange(np.prod(grid)))
    assert set(table.flat) == set(units)
    parents = geometry.ParentWiring(fields)
    for unit, parent_units, slots in zip(
        units, parents.build_table(units), parents.build_slots(units), strict=True
    ):
        actual = np.column_stack([parent_units, slots])[parent_units >= 0]
        np.testing.assert_array_equal(actual, np.argwhere(table == unit))


def test_a_table_builds_the_same_network():
    table = build_mac_network(True).to_table()
    assert Network.from_table(table).to_table() == table


@pytest.mark.parametrize(
    ("build_levels", "cause"),
    [
        (
            lambda model: [Level("A", model, field=(5, 5))],
            'level "A": field 5x5 is larger than the 4x4',
        ),
        (lambda model: [Level("A", model, (2, 2), field=(1, 1))], "unread"),
        (lambda model: [Level("A", model), Level("a", model)], "used twice"),
        (lambda model: [Level("A", model, source="B"), Level("B", model)], "listed before"),
        (lambda model: [Level("A", model, source="pixel")], 'did you mean "pixels"'),
        (lambda model: [Level("A", model, top_down=True)], "no level above"),
        (lambda model: [Level("A", model, (0, 1))], "grid"),
        (lambda model: [Level("A", model, feild=(2, 2))], 'did you mean "field"'),
        (lambda model: [Level("A", model, also=[Subscription("pixels", "down")])], "bottom-up"),
        (
            lambda model: [Level("A", model, also=[Subscription("pixels", members=[[16]])])],
            "unit 16",
        ),
        (lambda model: [Level("A", Sparsey(min_active=17))], "could ever be active"),
        (lambda model: [Level("A", Sparsey(k=1))], "k cannot be 1"),
        (lambda model: [Level("A", Sparsey(freeze_at=float("nan")))], "freeze_at"),
        (lambda model: [], "at least one"),
    ],
)
def test_an_impossible_network_is_refused_with_its_cause(build_levels, cause):
    with pytest.raises(cortex.CortexError, match=cause):
        Network(Input("pixels", (4, 4)), build_levels(Sparsey()))


def list_up_sources(network, name):
    return [source.name for source in network.get_sources(network.get_level(name))]


def build_two_levels(**options):
    inputs = [Input("pixels", (4, 4)), Input("extra", (4,))]
    return Network(
        inputs, [Level("L1", Sparsey(), source="pixels"), Level("L2", Sparsey(), **options)]
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"also": [Subscription("extra")]}, ["L1", "extra"]),
        ({"also": [Subscription("extra"), Subscription("pixels")]}, ["L1", "extra", "pixels"]),
        ({"also": [Subscription("L1", members=[[0]])]}, ["L1"]),
        ({"also": [Subscription("extra")], "source": False}, ["extra"]),
    ],
)
def test_also_adds_to_the_default_source(options, expected):
    network = build_two_levels(**options)
    for copy in (
        network,
        Network.from_table(network.to_table()),
        pickle.loads(pickle.dumps(network)),
    ):
        assert list_up_sources(copy, "L2") == expected


def test_a_network_stored_without_a_source_reads_only_its_listed_sources():
    table = build_two_levels(also=[Subscription("extra")]).to_table()
    del table["level"][1]["source"]  # as format 1 stored it
    assert list_up_sources(Network.from_table(table), "L2") == ["extra"]
    assert list_up_sources(Network.from_table(table, is_stored=False), "L2") == ["L1", "extra"]
