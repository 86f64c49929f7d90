"""GPUs are reserved for the models that ask, and hidden from the rest. These are Ray's logical ones."""

import json
import os
import subprocess
import sys

import pytest
from pydantic import ValidationError

from attrisk.core.errors import InputError
from attrisk.core.threads import has_gpu
from attrisk.runtime.capacity import ONE_GPU, Amount, Capacity, gpu_count, this_machine
from attrisk.runtime.executor import IN_PROCESS, Execution, Workers
from attrisk.runtime.pool import Needs, Shared
from attrisk.spec.model import ModelSpec, Resources
from tests.support import ROOT


@pytest.fixture
def cards(tmp_path, monkeypatch):
    """Put so many GPUs into `nvidia-smi`'s list."""

    def fit(count):
        listed = "".join(f"echo 'GPU {place}: Card (UUID: GPU-{place})'\n" for place in range(count))
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{listed}")
        (tmp_path / "nvidia-smi").chmod(0o755)
        this_machine.cache_clear()

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield fit
    this_machine.cache_clear()


def require(gpus):
    with Workers(Execution("local")) as workers:
        workers.require({"m": ModelSpec(resources={"gpus": gpus})})


@pytest.mark.parametrize("gpus", [-1, 1.5, 0.001, "1", True, float("nan")])
def test_gpus_are_whole_or_a_share_of_one(gpus):
    with pytest.raises(ValidationError):
        Resources(gpus=gpus)


@pytest.mark.parametrize(("visible", "count"), [(None, 2), ("1", 1), ("", 0), ("-1", 0), ("0,1,2", 2)])
def test_only_visible_gpus_count(cards, monkeypatch, visible, count):
    cards(2)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpu_count() == count


def test_in_process_a_unit_has_a_gpu_if_its_model_asks_and_the_machine_has_one(cards):
    cards(0)
    require(0)
    with pytest.raises(InputError, match=r"asks for 1 CPU and 0\.5 GPU, but this machine has no GPU"):
        require(0.5)
    cards(1)
    require(1)
    with pytest.raises(InputError, match=r"2 GPUs, but this machine has .* and 1 GPU"):
        require(2)
    for gpus in (0.5, None):
        shared = Shared.of(None, Needs("m", Resources(gpus=gpus)))
        assert list(IN_PROCESS.map(shared, lambda *_: has_gpu(), [0])) == [bool(gpus)]


def test_a_build_of_pytorch_that_cannot_use_the_gpu_is_named(cards, monkeypatch):
    import torch

    import attrisk
    from tests.networks import ENCODER, LABEL, PEOPLE, network

    cards(1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    options = {"preprocess": ENCODER, "resources": {"gpus": 1}}
    with pytest.raises(InputError, match="cannot use here"):
        attrisk.audit(
            network("logits"),
            PEOPLE,
            label=LABEL,
            sensitive="marital",
            model_options=options,
            executor="local",
        )


def test_shares_fill_a_gpu_exactly_and_a_cluster_is_asked_for_few_more():
    tenth, node = Amount.of(Resources(gpus=0.1)), Amount(64, 1 << 40, ONE_GPU)
    assert node.holds(tenth) == 10
    whole = Amount.of(Resources(gpus=1))
    assert Capacity((node._replace(gpus=0),), is_elastic=True).most(whole).holds(whole) == 1
    assert Capacity((node,) * 4, is_elastic=True).most(whole).holds(whole) == 6


ON_RAY = """
import json, os, time
import ray
import attrisk
from attrisk.core.threads import has_gpu
from attrisk.runtime.embedded import embedded_ray
from attrisk.runtime.executor import open_executor
from attrisk.runtime.pool import Needs, Shared
from attrisk.spec.model import Resources
from tests.networks import ENCODER, LABEL, PEOPLE, network

def look(*_):
    began = time.time()
    time.sleep(0.3)
    held = ray.get_runtime_context().get_assigned_resources().get("GPU", 0)
    return [began, time.time(), held, os.environ.get("CUDA_VISIBLE_DEVICES"), has_gpu()]

def guesses(executor, **resources):
    options = {"preprocess": ENCODER, "resources": resources}
    given = {"attacks": ["csmia"], "unknown": [["job"]], "executor": executor, "model_options": options}
    result = attrisk.audit(network("logits"), PEOPLE, label=LABEL, sensitive="marital", **given)
    return result.metrics.mcc.round(9).fillna(0).tolist()

seen = {}
with embedded_ray(2, gpus=1):
    with open_executor("ray") as executor:
        for name, gpus in {"half": 0.5, "none": None, "whole": 1}.items():
            shared = Shared.of(None, Needs("m", Resources(gpus=gpus)))
            seen[name] = sorted(executor.map(shared, look, range(4)))
    seen["guesses"] = guesses("ray", gpus=0.5), guesses("local")
    try:
        guesses("ray", gpus=2)
    except attrisk.InputError as error:
        seen["refusal"] = str(error)
print(json.dumps(seen))
"""


@pytest.mark.slow
def test_on_ray_a_worker_holds_what_its_model_asked_for_and_sees_no_more():
    environment = {name: own for name, own in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    done = subprocess.run(
        [sys.executable, "-c", ON_RAY], cwd=ROOT, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout.splitlines()[-1])

    assert {tuple(one[2:]) for one in seen["whole"]} == {(1, "0", True)}
    assert all(first[1] <= second[0] for first, second in zip(seen["whole"], seen["whole"][1:], strict=False))
    assert {tuple(one[2:]) for one in seen["none"]} == {(0, "", False)}
    assert {tuple(one[2:]) for one in seen["half"]} == {(0.5, "0", True)}
    assert seen["guesses"][0] == seen["guesses"][1]
    assert "2 GPUs, but Ray's largest node has" in seen["refusal"]
