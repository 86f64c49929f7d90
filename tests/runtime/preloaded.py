"""Imported once by the process that drivers are forked from."""

import importlib
import os

# Ray reads these on import. The tests' cluster is on loopback, behind a token.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token")

for name in (
    "tests.runtime.audits",
    "attrisk.pipeline.run",
    "attrisk.workflows.submit",
    "attrisk.runtime.ray_executor",
    "matplotlib.backends.backend_svg",
    "matplotlib.figure",
    "scipy.stats",
    "sklearn.ensemble",
):
    importlib.import_module(name)
