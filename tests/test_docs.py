"""The manual's examples run, its specs load, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from attrisk.spec.audit import AuditSpec
from attrisk.spec.loading import load_spec
from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^(<!-- tested -->\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(chosen):
    return [
        pytest.param(language, text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, (mark, language, text) in enumerate(BLOCK.findall(page.read_text()))
        if chosen(mark, text)
    ]


@pytest.mark.parametrize(("language", "text"), blocks(lambda mark, _: mark))
def test_an_example_runs_beside_the_demos_files(language, text, demo_run, tmp_path, monkeypatch):
    shutil.copytree(Path(demo_run.folder).parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "run").rename(tmp_path / "attrisk-demo")
    monkeypatch.chdir(tmp_path)
    if language == "python":
        exec(compile(text, "example", "exec"), {})
    else:
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        done = subprocess.run(["bash", "-e", "-c", text], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("language", "text"), blocks(lambda _, text: text.startswith("# audit.yaml")))
def test_a_whole_spec_loads(language, text, tmp_path):
    (tmp_path / "audit.yaml").write_text(text)
    assert load_spec(tmp_path / "audit.yaml").models


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_every_top_level_key_is_documented():
    manual = (ROOT / "docs/spec.md").read_text()
    assert [key for key in AuditSpec.model_fields if f"`{key}" not in manual] == []
