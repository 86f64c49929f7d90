"""The manual's examples give the results that it shows, its specs load, and its links lead somewhere."""

import re
import shutil

import pytest

import attrisk
from attrisk.spec.audit import AuditSpec
from attrisk.spec.loading import load_spec
from attrisk.workflows.demo.inputs import SEED, write_inputs
from tests.examples import BLOCK, examples_of, run, shows
from tests.support import ROOT, data_path

pytestmark = pytest.mark.slow

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
WALK_THROUGH = ROOT / "docs/walk-through.md"
WHOLE_SPECS = [
    pytest.param(text, id=page.stem)
    for page in PAGES
    for *_, text in BLOCK.findall(page.read_text())
    if text.startswith("# audit.yaml")
]


@pytest.fixture(scope="module")
def demo_files(tmp_path_factory):
    """What the reader has after `attrisk demo`, and copying its inputs here."""
    folder = tmp_path_factory.mktemp("reader")
    attrisk.run(write_inputs(folder, seed=SEED), folder / "attrisk-demo", executor="local")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page)], ids=lambda page: page.stem)
def test_the_examples_give_the_results_that_the_page_shows(page, request, tmp_path, monkeypatch, capsys):
    if page == WALK_THROUGH:
        shutil.copy(data_path("people/nhanes_2009_2012.csv"), tmp_path / "nhanes.csv")
    else:
        shutil.copytree(request.getfixturevalue("demo_files"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples_of(page):
        capsys.readouterr()
        run(example, names)
        printed = capsys.readouterr().out
        if example.output:
            assert shows(printed, example.output), f"{example.code}\nprinted:\n{printed}"
        elif example.language != "yaml":
            assert "assert " in example.code, f"{example.code}\nchecks nothing. It printed:\n{printed}"


@pytest.mark.parametrize(
    ("wanted", "is_shown"),
    [
        ("tree memorised 0.45 ... 1,000 people, 12%", True),
        ("tree inferable 0.45", False),
        ("tree memorised 0.35", False),
        ("tree ... 2,000 people", False),
        ("people, 20%", False),
        ("people ... tree", False),
    ],
)
def test_an_output_must_have_the_same_words_and_close_numbers(wanted, is_shown):
    assert shows("-----\ntree  memorised  0.46 (0.41 to 0.50)\n1,020 people, 11%", wanted) == is_shown


@pytest.mark.parametrize("text", WHOLE_SPECS)
def test_a_whole_spec_loads(text, tmp_path):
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
