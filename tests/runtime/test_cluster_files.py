"""The ready cluster files. None is started here: these are the checks that need no cloud."""

import re
import shlex
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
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


@pytest.fixture
def launches(tmp_path, monkeypatch):
    """What Ray's own AWS code asks EC2 to launch for each node type. boto3 is a mock of a fresh account."""
    from ray.autoscaler._private.util import prepare_config

    sdk = mock.MagicMock(__version__="1.40.0")
    ec2 = sdk.resource.return_value
    subnet = SimpleNamespace(
        subnet_id="subnet",
        vpc_id="vpc",
        state="available",
        map_public_ip_on_launch=True,
        availability_zone="a",
    )
    ec2.subnets.all.return_value = ec2.subnets.filter.return_value = [subnet]
    ec2.key_pairs.filter.return_value = []
    ec2.create_key_pair.return_value.key_material = "key"
    group = mock.Mock(id="group", vpc_id="vpc", group_name="ray-autoscaler-attrisk", ip_permissions=[])
    ec2.security_groups.filter.side_effect = [[], [group]]
    monkeypatch.setenv("HOME", str(tmp_path))
    names = (
        "boto3",
        "boto3.exceptions",
        "boto3.resources.base",
        "botocore",
        "botocore.client",
        "botocore.config",
    )
    with mock.patch.dict(sys.modules, dict.fromkeys(names, sdk)):
        from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

        config = AWSNodeProvider.bootstrap_config(prepare_config(load("ray_cluster.yaml")))
        provider, asked = AWSNodeProvider(config["provider"], config["cluster_name"]), {}
        for name, node_type in config["available_node_types"].items():
            provider.create_node(node_type["node_config"], {}, 1)
            asked[name] = ec2.create_instances.call_args.kwargs
    return asked


def test_the_aws_head_may_launch_its_workers_and_both_reach_the_bucket(launches):
    stack = {name: one["Properties"] for name, one in load("jobs/aws/roles.yaml")["Resources"].items()}
    roles = {one["InstanceProfileName"]: one["Roles"][0]["Ref"] for one in stack.values() if "Roles" in one}
    head, worker = (roles[launches[name]["IamInstanceProfile"]["Name"]] for name in ("head", "worker"))

    def grants(role):
        policies = [stack[one["Ref"]] for one in stack[role]["ManagedPolicyArns"]]
        return {
            action: statement
            for policy in (*policies, *stack[role].get("Policies", ()))
            for statement in policy["PolicyDocument"]["Statement"]
            for action in statement["Action"]
        }

    may = grants(head)
    assert may["iam:PassRole"]["Resource"] == {"Fn::GetAtt": [worker, "Arn"]}
    assert {"ec2:RunInstances", "ec2:DescribeInstances", "iam:CreateServiceLinkedRole"} <= set(may)
    tags = {
        f"aws:ResourceTag/{tag['Key']}": tag["Value"]
        for tag in launches["worker"]["TagSpecifications"][0]["Tags"]
    }
    assert may["ec2:TerminateInstances"]["Condition"]["StringEquals"].items() <= tags.items()
    readable = may["ssm:GetParameters"]["Resource"]["Fn::Sub"].partition(":parameter")[2].removesuffix("*")
    for launch in launches.values():
        assert launch["ImageId"].startswith(f"resolve:ssm:{readable}")
        assert "ubuntu-24.04" in launch["ImageId"]
    assert (
        {"s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject"}
        <= set(grants(worker))
        <= set(may)
    )
    assert all(action.startswith("s3:") for action in grants(worker))


def test_the_image_takes_only_the_wheel_and_the_pinned_versions():
    lines = (ROOT / "jobs/docker/Dockerfile").read_text().splitlines()
    base, copy, install = (shlex.split(line) for line in lines if not line.startswith("#"))
    assert base == ["FROM", load("ray_cluster.yaml")["docker"]["image"]]
    *sources, folder = (word for word in copy[1:] if not word.startswith("--"))
    assert (copy[0], sources) == ("COPY", ["attrisk-*.whl", "constraints.txt"])
    assert install[:3] == ["RUN", "pip", "install"]
    assert install[-3:] == ["--constraint", f"{folder}constraints.txt", f"{folder}attrisk-*.whl"]


def test_the_rayjob_runs_a_valid_command_and_removes_its_cluster():
    spec = load("jobs/kuberay/rayjob.yaml")["spec"]
    assert parsed(shlex.split(spec["entrypoint"]))["address"] == "auto"
    assert spec["shutdownAfterJobFinishes"] is True
    assert spec["rayClusterSpec"]["rayVersion"] == PINNED_RAY


def test_both_clusters_have_a_gpu_group_that_starts_empty(launches):
    aws = load("ray_cluster.yaml")["available_node_types"]["gpu"]
    assert (aws["min_workers"], aws["resources"]["GPU"]) == (0, 1)
    assert aws["docker"]["worker_image"] == f"rayproject/ray:{PINNED_RAY}-py311-gpu"
    assert launches["gpu"]["IamInstanceProfile"] == launches["worker"]["IamInstanceProfile"]
    _, group = load("jobs/kuberay/rayjob.yaml")["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    (container,) = group["template"]["spec"]["containers"]
    assert (group["minReplicas"], container["resources"]["limits"]["nvidia.com/gpu"]) == (0, 1)


def test_the_cronjob_runs_a_valid_command_whose_variables_are_set():
    pod = load("jobs/kuberay/cronjob.yaml")["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    (variable,) = re.findall(r"\$\((\w+)\)", parsed(container["command"])["out"])
    assert variable in {entry["name"] for entry in container["env"]}
