"""The wheel holds all that the demo needs, away from the checkout."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

import attrisk
from tests.examples import BLOCK, shows
from tests.support import ROOT

pytestmark = pytest.mark.slow


def test_the_demo_runs_on_ray_from_a_built_wheel(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--wheel", "--outdir", tmp_path, ROOT]
    subprocess.run(build, capture_output=True, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as packed:
        packed.extractall(tmp_path / "site")
        assert {name.split("/")[0] for name in packed.namelist()} == {
            "attrisk",
            f"attrisk-{attrisk.__version__}.dist-info",
        }
        # It goes into images and onto clusters, so it may hold no table, model or result.
        names = [name for name in packed.namelist() if name.startswith("attrisk/")]
        source = r"\.(py|typed|yaml)$|/templates/\w+\.(html|css)$|/Dockerfile$"
        assert [name for name in names if not re.search(source, name)] == []

    code = "import attrisk.cli.main as cli; print(cli.__file__); cli.main(['demo'])"
    installed = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=installed, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(tmp_path / "site"))
    assert [one.verdict for one in attrisk.load(tmp_path / "attrisk-demo").findings] == [
        "memorised",
        "inferable",
    ]
    story = done.stdout.partition("\n")[2]
    assert (done.stderr, story.startswith("Do not ship"), len(story.splitlines()) <= 14) == ("", True, True)
    (shown,) = (text for *_, text in BLOCK.findall((ROOT / "README.md").read_text()) if "1. It leaks" in text)
    assert shows(story, shown), story
    assert attrisk.load(tmp_path / "attrisk-demo/hardened/after").summary.policy.outcome == "met"
    assert (tmp_path / "attrisk-demo/hardened/model.skops").is_file()
