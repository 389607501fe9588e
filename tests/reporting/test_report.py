import shutil

import pytest

from patchforge.results.model import Result, Run, Sample
from patchforge.results.payloads import Benchmark
from patchforge.results.store import Store
from tests.helpers import commit_all, pf
from tests.results.logs import of_declared_arms, table, written

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.mark.slow
@pytest.mark.needs(CHROMIUM or "chromium")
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


@pytest.mark.slow
def test_benchmarks_get_rankings_and_curves(tmp_path):
    samples = tuple(
        Sample("m", f"pp1 n_ubatch={ub}", ub, arm=arm) for ub in (64, 128) for arm in ("baseline", "patched")
    )
    Store().merge([of_declared_arms(), Result(Run(details=Benchmark(), level="ran", finished=True), samples)])
    pf("report", "--plots", tmp_path / "plots")
    kinds = [file.name.partition("-")[0] for file in sorted((tmp_path / "plots").iterdir())]
    assert kinds == ["change", "ranking", "ranking", "sweep", "sweep"]


@pytest.mark.slow
@pytest.mark.needs(CHROMIUM or "chromium")
def test_the_first_screen_names_the_fastest_build_for_each_model(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    odd = "<img src=x>$x$"
    for label, speeds in ((odd, {"pp512": 900, "tg128": 40}), ("vulkan", {"pp512": 750, "tg128": 50})):
        text = "".join(table(speeds, model=f"model {number}") for number in range(28))
        pf("import", written("log", text + table({"pp512 @ d4096": 9}, model="model 0")), "--label", label)
    pf("report", "-o", tmp_path / "report.html")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.goto((tmp_path / "report.html").as_uri())
        last = page.locator(".overview tr").last
        assert " ".join(last.inner_text().split()) == f"model 27 {odd} +20% vulkan +25%"
        assert last.evaluate("row => row.getBoundingClientRect().bottom") < 720
        assert (page.locator("img").count(), page.locator("figure svg").count()) == (0, 1)
        page.set_viewport_size({"width": 360, "height": 720})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        browser.close()
