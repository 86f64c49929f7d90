"""The page and its shell: what they hold, and how a browser shows them."""

import html
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from attrisk.api import find_proxies
from attrisk.report import html as plots
from attrisk.report.proxies_page import proxies_page
from tests.analyses.proxies.support import chain
from tests.support import require

MARKUP = '"></title><img src=x onerror=alert(1)>{{7*7}}'
FORMULA = r"$\frac{a$ 収入 #1b1f24"


@pytest.fixture(scope="module")
def result():
    frame = chain().map("value-{}".format).assign(**{"<u>same": 1})
    frame = frame.rename(columns={"secret": "<b>ill\x1b[2J", "near": MARKUP, "far": "long" * 40})
    overrides = {"other": {"status": "review", "reason": "<script>alert(2)</script>"}}
    return find_proxies(frame, frame.columns[0], overrides=overrides)


def bars(label):
    with plots.figure(4, 2) as figure:
        figure.subplots().barh([MARKUP, FORMULA], [1, 2])
        return str(plots.svg(figure, label))


def test_no_output_holds_a_records_values_or_control_characters(result):
    for text in (proxies_page(result.summary), str(result), result.summary.model_dump_json()):
        assert "value-" not in text
        assert "\x1b" not in text


def test_the_notebook_view_is_the_page_in_a_sandbox(result):
    (inside,) = re.findall(r'^<iframe sandbox [^<>]* srcdoc="([^"<>]*)"></iframe>$', result._repr_html_())
    assert html.unescape(inside) == proxies_page(result.summary)


def test_plots_repeat_exactly_and_share_no_ids():
    first, second = bars("first"), bars("second")
    assert first == bars("first")
    ids = re.findall(r' id="([^"]*)"', first + second)
    assert len(ids) == len(set(ids)) > 0


def test_in_a_browser(result, tmp_path):
    require(shutil.which("chromium"), "Chromium is not installed")
    file = tmp_path / "report.html"
    file.write_text(proxies_page(result.summary).replace("</main>", bars(MARKUP) + "</main>"), "utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(file.as_uri())
        assert requests == [file.as_uri()]
        assert page.locator("img, script, b, u").count() == 0
        assert MARKUP in page.inner_text(".card")
        assert {MARKUP, FORMULA} <= set(page.locator(".plot text").all_text_contents())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator(".heat td.relevant").count() == 2 * len(result.summary.pairs) > 0
        assert page.locator(".pairs g").count() == 4

        def inks(**media):
            page.emulate_media(**media)
            plot = page.evaluate("getComputedStyle(document.querySelector('.plot text')).fill")
            assert plot == page.evaluate("getComputedStyle(document.body).color")
            return plot

        light = inks(color_scheme="light")
        assert inks(color_scheme="dark") != light
        assert inks(color_scheme="dark", media="print") == light
