"""The ready cluster files. None is started here: these are the checks that need no cloud."""

import re
import shlex

import typer
import yaml

from attrisk.cli.main import build_app
from tests.support import ROOT

PINNED_RAY = re.search(r"^ray==(.+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


def parsed(words):
    """The options of an `attrisk` command line, as its own parser reads them."""
    assert words[0] == "attrisk"
    command = typer.main.get_command(build_app()).commands[words[1]]
    return command.make_context(words[1], words[2:]).params


def test_the_aws_cluster_passes_rays_validator_and_keeps_none_of_its_risky_defaults():
    import ray
    from packaging.version import Version
    from ray.autoscaler._private.util import prepare_config, validate_config

    given = load("ray_cluster.yaml")
    assert given["auth_mode"] == "token"
    if Version(ray.__version__) < Version(PINNED_RAY):
        del given["auth_mode"]  # which an older Ray does not know
    config = prepare_config(given)
    validate_config(config)
    commands = " ".join(line for key, lines in config.items() if key.endswith("_commands") for line in lines)
    assert "--dashboard-host=127.0.0.1" in commands
    assert "0.0.0.0" not in commands
    assert "ray-wheels" not in commands
    assert config["docker"]["image"].startswith(f"rayproject/ray:{PINNED_RAY}-")
    worker = config["available_node_types"]["worker"]
    assert worker["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert worker["min_workers"] < worker["max_workers"]


def test_the_rayjob_runs_a_valid_command_and_removes_its_cluster():
    spec = load("jobs/kuberay/rayjob.yaml")["spec"]
    assert parsed(shlex.split(spec["entrypoint"]))["address"] == "auto"
    assert spec["shutdownAfterJobFinishes"] is True
    assert spec["rayClusterSpec"]["rayVersion"] == PINNED_RAY


def test_the_cronjob_runs_a_valid_command_whose_variables_are_set():
    pod = load("jobs/kuberay/cronjob.yaml")["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    (variable,) = re.findall(r"\$\((\w+)\)", parsed(container["command"])["out"])
    assert variable in {entry["name"] for entry in container["env"]}
