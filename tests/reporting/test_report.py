import shutil

import pytest

from tests.helpers import commit_all, pf

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_report_in_a_browser(toy, isolated, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    name = "<img src=x onerror=alert(1)>$x$.gguf"
    model = shutil.copy(isolated / "m.gguf", isolated / name)
    for _ in range(2):
        pf("bench", "-C", commit_all(toy), "-m", model)
    pf("report", "-o", tmp_path / "report.html", "--plots", tmp_path / "plots")
    assert len(list((tmp_path / "plots").glob("*.svg"))) == 3
    with playwright.sync_playwright() as driver:
        browser, colours = driver.chromium.launch(executable_path=CHROMIUM), set()
        for scheme, width in (("light", 1200), ("dark", 1200), ("light", 360)):
            page, requests = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800}), []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto((tmp_path / "report.html").as_uri())
            assert (len(requests), page.locator("img").count(), page.locator("svg").count()) == (1, 0, 3)
            assert name in page.inner_text("body")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            colours.add(page.evaluate("getComputedStyle(document.querySelector('svg text')).fill"))
        assert len(colours) == 2
        browser.close()
