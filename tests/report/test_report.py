"""The report in a real browser, and its text forms, with markup in every name and value."""

import re
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

import attrisk
from attrisk.report.audit_page import audit_page
from attrisk.report.markdown import markdown_summary
from tests.analyses.attribute.support import example_summary, planted
from tests.pipeline.people import people, tree, tree_of
from tests.policy.support import summary_of
from tests.support import require

SCRIPT = "<script>document.title='run'</script>"
IMAGE = '"><img src=x onerror=alert(1)>'
MARKDOWN = "![a](x) | *b* `c` @team $x^2$"
STEERING = "\x1b[31mred\u202e"
RARE = "rare-group"


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    frame = people().replace({"yes": IMAGE, "a": MARKDOWN, "b": STEERING, "good": "</svg><u>"})
    frame.loc[:18, "town"] = RARE
    frame = frame.rename(columns={"secret": SCRIPT, "town": "</text><i>town"})
    return attrisk.audit(
        {MARKDOWN: tree_of(frame), STEERING: tree_of(frame, leaf=1)},
        frame,
        label="y",
        sensitive=SCRIPT,
        subgroups=["</text><i>town", "x"],
        private=[SCRIPT],
        policy={"max_exposure": 0.3},
        name="</title><h6>",
        out=tmp_path_factory.mktemp("marked-up"),
    )


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def opened(browser, result, width, height):
    page, requests = browser.new_page(viewport={"width": width, "height": height}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(result.folder, "report.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert len(requests) == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


@pytest.mark.parametrize("width", [360, 1280])
def test_markup_stays_text_in_the_browser(browser, marked_up, width):
    page = opened(browser, marked_up, width, 800)
    assert page.locator("script, img, u, i, h6").count() == 0
    assert page.title() == "Attribute inference audit: </title><h6>"
    shown = page.inner_text("main")
    assert all(text in shown for text in (SCRIPT, IMAGE, MARKDOWN, r"\x1b[31mred\u202e"))
    assert any("</text><i>town" in text for text in page.locator(".plot text").all_text_contents())


def test_the_first_screen_has_each_verdict_and_what_to_do(browser, demo_run):
    page = opened(browser, demo_run, 1280, 720)
    cards = page.locator(".verdicts .card").all()
    assert [card.locator(".badge").first.inner_text() for card in cards] == ["memorised", "inferable"]
    for card, finding in zip(cards, demo_run.findings, strict=True):
        steps = card.locator("ul").first.bounding_box()
        assert steps["y"] + steps["height"] <= 720
        assert "What to do" in card.inner_text()
        assert f"{finding.exposure.value:.2f}" in card.inner_text()
    assert "against shipping “forest”" in page.inner_text("#policy")
    assert page.locator("svg.plot").count() == 1 + 2 * 4
    assert page.get_by_role("img", name=re.compile(r"right about \d+% of the surest \d+%")).count() == 2
    assert page.locator("#proxies, #attackers, #provenance").count() == 3


def test_dark_mode_is_dark_and_print_is_not(browser, demo_run):
    page = opened(browser, demo_run, 390, 800)

    def paper(**media):
        page.emulate_media(**media)
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert paper(color_scheme="dark") < 50 < 200 < paper(color_scheme="dark", media="print")


def test_a_group_of_19_is_named_nowhere_but_in_the_metrics_table(marked_up):
    assert RARE in set(marked_up.metrics.group)
    for name in ("report.html", "summary.md", "summary.json", "proxies.json", "manifest.json"):
        assert RARE not in Path(marked_up.folder, name).read_text()


def test_markup_stays_text_in_markdown_and_the_terminal(marked_up):
    markdown = marked_up.to_markdown()
    html = MarkdownIt().enable("table").render(markdown)
    ours = {"h2", "h3", "p", "strong", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"<(\w+)", html)) == ours
    assert f"<td>{MARKDOWN}</td>" in html.replace("\u2060", "")
    assert "@team" not in markdown
    assert not set(markdown + repr(marked_up)) & {"\x1b", "\u202e"}


@pytest.mark.parametrize(
    "verdict", ["memorised", "inferable", "not-assessed", "none-detected", "inconclusive"]
)
def test_each_verdict_has_advice_and_none_promises_too_much(verdict):
    measured = {
        "memorised": lambda: planted(4_000, 0.7, holdout=0.3),
        "inferable": lambda: planted(4_000, 0.4),
        "not-assessed": lambda: planted(4_000, attacks=["csmia"]),
        "none-detected": lambda: planted(12_000),
        "inconclusive": lambda: planted(300),
    }
    summary = summary_of(measured[verdict]())
    assert (summary.rulings[0].verdict, bool(summary.rulings[0].remedies)) == (verdict, True)
    assert not re.search(r"\b(safe|anonymous)", markdown_summary(summary), re.IGNORECASE)


def test_every_part_of_a_summary_is_drawn():
    page = audit_page(example_summary())
    for heading in (
        "All sensitive columns at once",
        "Accuracy against leakage",
        "What would help",
        "Not tested",
    ):
        assert heading in page
    assert not re.search(r"\b(safe|anonymous|None|nan)\b", page)


@pytest.mark.parametrize("records", [12, 40])
def test_a_table_too_small_to_show_still_gets_a_report(records):
    result = attrisk.audit(tree(), people()[:records], label="y", sensitive="secret", subgroups=["town"])
    page = result.to_html()
    assert result.findings[0].verdict in page
    assert ("<b>" in page) == (records >= 20)
