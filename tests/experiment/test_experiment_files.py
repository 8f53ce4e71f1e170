"""Parsing and validation of experiment files."""

import pytest
import tomli_w
from support.samples import FEEDBACK, VIDEO, run_cli

from cortex.experiment.config import Experiment
from cortex.experiment.overrides import parse_override


def read_with_overrides(*settings):
    return Experiment.from_file(VIDEO, overrides=list(map(parse_override, settings)))


def test_resolved_experiment_round_trips_through_toml(tmp_path):
    table = read_with_overrides("level.*.params.freeze_at=none", "record=['L2']").to_table()
    (tmp_path / "x.toml").write_text(tomli_w.dumps(table))
    reloaded = Experiment.from_file(tmp_path / "x.toml")
    assert reloaded.to_table() == table
    assert reloaded.network.levels[2].model.freeze_at is None


def test_overrides_set_dotted_keys():
    experiment = read_with_overrides(
        "seed = 4", "level.L2.params.k=8", "learn=False", "actors=per-module"
    )
    assert experiment.network.seed == 4
    assert experiment.settings.learn is False
    assert experiment.settings.actors == "per-module"
    assert [level.model.k for level in experiment.network.levels] == [16, 8, 32]


def test_byte_order_mark_and_crlf_are_accepted(tmp_path):
    (tmp_path / "x.toml").write_text(VIDEO.read_text(), "utf-8-sig", newline="\r\n")
    assert (
        Experiment.from_file(tmp_path / "x.toml").to_table()
        == Experiment.from_file(VIDEO).to_table()
    )


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("seed", "Seed", 'did you mean "seed"'),
        ("[[level]]", "[[levels]]", 'did you mean "level"'),
        ("persistence", "persistance", 'level "L2": unknown key "persistance"; did you mean'),
        ("params = { min_active = 3 }", "min_active = 3", "put it under params"),
        ("[3, 3]", "[5, 5]", "field 5x5 is larger than the 4x4"),
        ("[4, 4]", "4", "grid cannot be 4"),
        ("true", "True", "top_down = True"),
        ('"L1"', "\u201cL1\u201d", r"name = \u201cL1\u201d"),
        ("[32, 32]", "[32000, 32000]", "memory"),
        ("min_active = 3", "q = 4000, k = 4000", "memory"),
        ("seed = 0", "steps = 0", "steps cannot be 0"),
        ("seed = 0", "learn = ['L4']", "L4"),
        ("seed = 0", "record = [{level = 'L1', modules = [16]}]", "0 to 15"),
        ("seed = 0", "data = {kind = 'picture'}", 'did you mean "pictures"'),
        ('name = "L3"', 'name = "L3"\nmodel = "mine:Model"', "--models"),
    ],
)
def test_invalid_file_prints_one_line_with_the_cause(tmp_path, capsys, old, new, expected_message):
    (tmp_path / "x.toml").write_text(FEEDBACK.read_text().replace(old, new))
    assert run_cli("run", tmp_path / "x.toml", "--actors=2", "--out", tmp_path / "run") != 0
    message = capsys.readouterr().err
    assert expected_message in message
    assert message.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_also_adds_to_the_default_source_in_a_file(tmp_path):
    path = tmp_path / "also.toml"
    path.write_text(
        'input = [{name = "pixels", shape = [8, 8]}]\n'
        'level = [{name = "L1"}, {name = "L2", also = [{source = "pixels"}]}]\n'
    )
    network = Experiment.from_file(path).network
    assert [source.name for source in network.get_sources(network.levels[1])] == ["L1", "pixels"]
