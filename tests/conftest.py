"""Fixtures for every test, and how tests are shared out among processes."""

import gc
import os
import shutil

# Two test processes share the cores, and thread pools only slow them down.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# MLflow would otherwise make a database in the working folder.
os.environ.setdefault("MLFLOW_TRACKING_URI", "sqlite:///:memory:")

import pytest
import yaml
from sklearn import linear_model

from tests.ray_support import shared_ray  # noqa: F401
from tests.runtime.servers import bucket, s3_server  # noqa: F401

# skl2onnx 1.20, which makes the tests' ONNX files, imports two classes that scikit-learn 1.10 has removed.
for name in ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor"):
    vars(linear_model).setdefault(name, type(name, (), {}))

SLOW_FIXTURES = {"shared_ray", "bucket", "urls", "browser"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay in one process with their fixtures, and all users of the shared Ray in one.

    A test that needs Ray, a server or a browser is slow.
    """
    with_ray = {item.path for item in items if "shared_ray" in item.fixturenames}
    for item in items:
        if not SLOW_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if not item.get_closest_marker("xdist_group"):
            name = "ray" if item.path in with_ray else f"{item.path.parent.name}-{item.path.stem}"
            item.add_marker(pytest.mark.xdist_group(name))


def pytest_collection_finish():
    gc.freeze()  # the libraries' and the tests' own objects live to the end, and slow every collection


@pytest.fixture(scope="session", autouse=True)
def _warm_s3_server(request):
    """Start the S3 server ahead of its tests, since it takes no writes for 15 seconds."""
    if shutil.which("weed") and any("bucket" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("s3_server")


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """The demo's audit on fewer people, with more scenarios and no policy. Copy before changing it."""
    import attrisk
    from attrisk.workflows.demo.inputs import write_inputs

    spec = write_inputs(tmp_path_factory.mktemp("demo"), 2_000)
    more = {"subgroups": ["sex", "region", "smoker"], "unknown": [["job", "region"]], "sweep": True}
    given = yaml.safe_load(spec.read_text()) | more | {"queries": {"budget": 500_000}, "policy": None}
    spec.write_text(yaml.safe_dump(given, sort_keys=False))
    return attrisk.run(spec, spec.parent / "run", executor="local")
