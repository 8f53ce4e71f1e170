"""The `plan` and `bench` commands, and --help."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from support.samples import FEEDBACK, VIDEO, read_summary, run_cli

from cortex.bench.workloads import build_mac_network
from cortex.engine.cost_model import compute_traffic
from cortex.engine.partition import partition_network
from cortex.engine.routes import assign_shards
from cortex.errors import InputError
from cortex.inputs.video import Video


def get_plan(capsys, *options):
    capsys.readouterr()
    assert run_cli("plan", *options, "--json") == 0
    return json.loads(capsys.readouterr().out)


def test_plan_estimates_disk_use(tmp_path, capsys):
    estimates = get_plan(capsys, VIDEO)["disk"]
    assert run_cli("run", VIDEO, "--actors=0", "--out", tmp_path) == 0
    for key, directory in (("recordings", "recordings"), ("checkpoint", "checkpoints")):
        written_bytes = sum(path.stat().st_size for path in (tmp_path / directory).rglob("*.*"))
        assert estimates[key] == pytest.approx(written_bytes, rel=0.05)


def test_plan_labels_its_projection(capsys):
    assert run_cli("plan", VIDEO) == 0
    assert "A projection, not a measurement, from sampled compute" in capsys.readouterr().out


def test_projection_uses_stated_costs(capsys):
    plan = get_plan(capsys, FEEDBACK, "--step-us=1000", "--exchange-us=500")
    one_core, two_cores, *_ = plan["projection"]
    assert one_core["compute_us"] == pytest.approx(1000)
    assert two_cores["exchange_us"] >= 1000
    assert plan["projected_from"] == {"compute": "stated", "exchange": "stated"}


@pytest.mark.parametrize(
    ("options", "expected_bottleneck"),
    [
        (["--step-us=1e6"], "compute"),
        (["--step-us=1000", "--exchange-us=1e6"], "exchange"),
        (["--step-us=0.01", "--exchange-us=0.01", "--actors=0", "--set=window=4096"], "input"),
        (["--step-us=10", "--steps=100000", "--set=checkpoint_every=1"], "checkpoint"),
        (["--step-us=10", "--steps=2000", "--set=window=1"], "driver"),
    ],
)
def test_plan_names_the_bottleneck(capsys, options, expected_bottleneck):
    assert get_plan(capsys, FEEDBACK, "--actors=4", *options)["bottleneck"] == expected_bottleneck


def test_merged_traffic_equals_that_of_the_coarser_placement():
    network = build_mac_network(1400, lock_step=True)
    fine, coarse = (
        compute_traffic(network, assign_shards(network, partition_network(network, count)))
        for count in (16, 4)
    )
    merged = fine.merge_shards(4)
    assert merged.count_messages(10, 1) == coarse.count_messages(10, 1) > 0
    assert merged.step_bytes.sum() == pytest.approx(coarse.step_bytes.sum(), rel=0.2)


@pytest.mark.usefixtures("ray_instance")
def test_plan_counts_the_readers_and_messages_of_a_run(tmp_path, capsys):
    options = VIDEO, "--actors=3", "--steps=2500", "--set=window=64", "--set=checkpoint_every=1000"
    plan = get_plan(capsys, *options)
    assert run_cli("run", *options, "--out", tmp_path) == 0
    summary = read_summary(tmp_path)
    assert plan["readers"] == summary["readers"] == 1
    assert plan["messages"] == sum(shard["messages"] for shard in summary["shards"]) > 0


@pytest.mark.usefixtures("ray_instance")
def test_bench_continues_from_saved_rows_and_plan_reads_it(tmp_path, capsys):
    options = FEEDBACK, "--actors=2", "--seconds=0.01", "--out", tmp_path
    assert run_cli("bench", *options, "--study=kernel") == 0
    kernel_rows = pd.read_csv(tmp_path / "bench.csv")
    assert set(kernel_rows.study) == {"kernel"}
    assert run_cli("bench", *options) == 0
    rows = pd.read_csv(tmp_path / "bench.csv")
    assert list(rows.study) == ["kernel", "kernel", "exchange", "strong", "strong", "weak"]
    assert list(rows.step_us[:2]) == list(kernel_rows.step_us)
    strong_rows = rows[rows.study == "strong"]
    assert list(strong_rows.actors) == [0, 2]
    assert strong_rows.digest.nunique() == 1
    assert rows[rows.study == "weak"].modules.item() == 42
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")
    sources = get_plan(capsys, FEEDBACK, "--costs", tmp_path)["projected_from"]
    assert sources == {"compute": "measured", "exchange": "measured"}
    assert run_cli("bench", *options, "--set=seed=1") == 1
    assert "other settings (experiment)" in capsys.readouterr().err


def test_bench_decodes_a_video_and_keeps_its_rows_after_a_failure(tmp_path, monkeypatch):
    read_video = Video.read

    def read_until_a_row_is_saved(*args, **kwargs):
        if (tmp_path / "bench.csv").exists():
            raise InputError("on purpose")
        return read_video(*args, **kwargs)

    options = "--study=strong", "--actors=0", "--macs=21", "--seconds=0.01", "--out", tmp_path
    with monkeypatch.context() as patch:
        patch.setattr(Video, "read", read_until_a_row_is_saved)
        assert run_cli("bench", *options) == 2
    assert list(pd.read_csv(tmp_path / "bench.csv").network) == ["windows"]
    assert run_cli("bench", *options) == 0
    rows = pd.read_csv(tmp_path / "bench.csv")
    assert list(rows.network) == ["windows", "lock-step"] and rows.active.min() > 0.5


def test_help_does_not_import_numpy():
    program = (
        "import sys, contextlib, cortex.cli\n"
        "with contextlib.suppress(SystemExit): cortex.cli.main(['--help'])\n"
        "sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.call([sys.executable, "-c", program], stdout=subprocess.DEVNULL) == 0
