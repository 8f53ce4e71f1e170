import json
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import jsonschema
import yaml
from support.samples import ROOT

CLUSTERS = ROOT / "clusters"


def test_the_launcher_file_matches_the_ray_schema_and_inherits_no_default_command():
    autoscaler = distribution("ray").locate_file("ray/autoscaler")
    launcher = yaml.safe_load((CLUSTERS / "ray-launcher.yaml").read_text())
    jsonschema.validate(launcher, json.loads((autoscaler / "ray-schema.json").read_text()))
    assert launcher["auth_mode"] == "token"
    # Ray fills in each missing key from its defaults, whose commands assume its default image.
    defaults = yaml.safe_load((autoscaler / "aws/defaults.yaml").read_text())
    assert {key for key in defaults if key.endswith("_commands")} <= launcher.keys()
    for node_type in launcher["available_node_types"].values():
        assert node_type["node_config"]["ImageId"]  # Ray's default image is too old


def test_the_kuberay_job_lets_the_operator_manage_the_token():
    text = (CLUSTERS / "kuberay-job.yaml").read_text()
    _, job = yaml.safe_load_all(text)
    cluster = job["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert "RAY_AUTH_TOKEN" not in text  # it would override the token that the operator sends
    assert distribution("ray").version.startswith(cluster["rayVersion"].rpartition(".")[0])


def test_the_scripts_pass_shellcheck():
    scripts = [*CLUSTERS.glob("*.s[hb]*"), *(ROOT / ".ci").iterdir(), *ROOT.glob("tests/*/*.sh")]
    assert subprocess.call([Path(sys.executable).with_name("shellcheck"), *scripts]) == 0
