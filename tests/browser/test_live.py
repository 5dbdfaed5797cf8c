"""The live site: offline, from a plain file server, under a sub-path."""

import gzip
import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import nbformat
import pytest
from playwright.sync_api import expect

from icmlviz.catalog import notebook_of
from icmlviz.cli import notebooks
from icmlviz.cli.main import main
from icmlviz.cli.web import parts, runtime
from icmlviz.cli.web.site import PLAYGROUNDS, Live
from tests.browser import harness
from tests.servers import plain_files
from tests.support import CHECKOUT, NOTEBOOKS, PAGES, PRIMERS

pytestmark = pytest.mark.browser

STAND_IN = """\
import icmlviz as iv
iv.header("sassha")
---
@iv.explore(x=iv.Range(0, 1, "x"))
def at_once(x=0.5):
    return iv.Plot("At once", x="x", y="y").line("line", [0, 1], [0, x])
---
@iv.once
def version():
    import pywt
    yield 0.5
    return pywt.__version__
@iv.explore()
def on_demand():
    yield f"Version {(yield from version())}"
---
@iv.claim("It shares that result", source="check")
def shares(seeds):
    return iv.Exact(len((yield from version())), above=0)
---
@iv.explore()
def never():
    import sklearn.utils
    yield iv.Plot("Elsewhere", x="x", y="y").line("line", [0, 1], [0, 1])
---
@iv.explore()
def endless():
    import sys
    while sys.platform == "emscripten":
        yield 0.5
    yield "Done"
"""


class Site(NamedTuple):
    url: str
    folder: Path
    sent: list

    def page(self, slug):
        return f"{self.url}/{notebook_of(slug).removesuffix('.ipynb')}.html"


def distribution(folder):
    """A stand-in for Pyodide's full distribution, with one small package for PyWavelets."""
    file, wheel = runtime._wheel("pywavelets", {"pywt/__init__.py": b"__version__ = 'stand-in'"})
    info = json.loads(parts.from_npm(parts.fetch()["pyodide"], runtime.LOCK)[runtime.LOCK])["info"]
    entry = runtime._entry("pywavelets", file, wheel, ["pywt"]) | {"depends": ["numpy"]}
    folder.mkdir()
    (folder / file).write_bytes(wheel)
    (folder / runtime.LOCK).write_text(
        json.dumps({"info": info, "packages": {"pywavelets": entry}})
    )
    return str(folder)


def need_node():
    if not shutil.which("npm"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("a live site needs Node.js")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    need_node()
    top = tmp_path_factory.mktemp("live")
    shutil.copytree(CHECKOUT / "notebooks", top / "notebooks")
    cells = list(map(nbformat.v4.new_code_cell, STAND_IN.split("---\n")))
    nbformat.write(nbformat.v4.new_notebook(cells=cells), top / "notebooks" / notebook_of("sassha"))
    folder = top / "www/a class/2026"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(top)
        slugs = ["armijo", "sassha", *PLAYGROUNDS]
        assert (
            main(["site", str(folder), *slugs, "--live", "--pyodide", distribution(top / "full")])
            == 0
        )
    with plain_files(top / "www") as (address, sent):
        yield Site(f"{address}/a%20class/2026", folder, sent)


@contextmanager
def visit(browser, url, state="ready", profile=None, **device):
    """A private window keeps no file as large as the runtime, so give a `profile` for that."""
    device = {"viewport": {"width": 1100, "height": 900}} | device
    if profile:
        options = harness.launch_options() | device
        context = browser.browser_type.launch_persistent_context(profile, **options)
    else:
        context = browser.new_context(**device)
    page, asked = context.new_page(), []
    page.set_default_timeout(harness.PATIENCE)
    context.on("request", lambda request: asked.append(request.url))
    try:
        page.goto(url)
        if state:
            wait_until(page, state)
        yield page
        hosts = {urlsplit(one).hostname for one in asked if one.startswith("http")}
        assert hosts <= {"127.0.0.1"}
    finally:
        context.close()


def wait_until(page, state="ready"):
    status = page.locator(".iv-progress:is([data-state=ready], [data-state=failed])")
    status.wait_for(state="attached")
    assert status.get_attribute("data-state") == state, status.text_content()


def drawn(box):
    box.locator(".main-svg").first.wait_for()
    read = "plot => JSON.stringify(plot._fullData.map(({x, y}) => [...x ?? [], ...y ?? []]))"
    return box.locator(".js-plotly-plot").last.evaluate(read)


def nudge(page, box, key="ArrowLeft"):
    before = drawn(box)
    box.locator(".noUi-handle").first.press(key)
    harness.until(page, lambda: drawn(box) != before)


def test_a_lesson_moves_downloads_and_makes_a_link_within_its_weight(browser, site, tmp_path):
    def weight():
        names = {urlsplit(path).path.partition("/2026/")[2] for path in site.sent}
        site.sent.clear()
        return sum(len(gzip.compress((site.folder / name).read_bytes())) for name in names)

    site.sent.clear()
    with visit(browser, site.page("armijo"), profile=tmp_path) as page:
        box = page.locator(".iv-explorer").first
        nudge(page, box)
        assert weight() < 15e6
        expect(page.locator(".iv-stored").first).to_be_hidden()
        with page.expect_download() as download:
            harness.press(box, "Download CSV")
        assert Path(download.value.path()).read_text("utf-8-sig").startswith("plot,series")
        harness.press(box, "Copy link")
        moved, link = drawn(box), box.locator(".iv-share").input_value()
        page.goto(link)
        wait_until(page)
        assert drawn(box) == moved
        page.goto(site.page("bandits"))
        wait_until(page)
        assert weight() < 1e6


def test_packages_load_on_demand_and_the_rest_keep_their_pictures(browser, site):
    site.sent.clear()
    with visit(browser, site.page("sassha")) as page:
        _, on_demand, claim, never, endless = page.locator(".iv-slot").all()
        assert not any("pywavelets" in path for path in site.sent)
        expect(claim.locator(".iv-stored .iv-good")).to_be_visible()
        harness.press(claim, "Check it")
        expect(claim.locator(".iv-live .iv-good")).to_be_visible()
        expect(claim.locator(".iv-stored")).to_be_hidden()
        harness.press(on_demand, "Run")
        expect(on_demand.locator(".iv-live")).to_contain_text("Version stand-in")
        expect(never.locator(".iv-elsewhere")).to_contain_text("needs scikit-learn")
        expect(never.locator(".iv-stored .main-svg").first).to_be_visible()
        expect(never.get_by_role("button", name="Run", exact=True)).to_have_count(0)
        harness.press(endless, "Run")
        expect(endless.locator(".iv-status")).to_have_text("Running…")
        harness.press(endless, "Stop")
        expect(endless.locator(".iv-status")).to_have_text("Stopped.")


def test_the_gallery_says_how_much_of_each_lesson_is_live(browser, site):
    with visit(browser, f"{site.url}/index.html", state=None) as page:
        expect(page.locator(".iv-lesson[href$='armijo.html']")).to_contain_text("wholly live")
        expect(page.locator(".iv-lesson[href$='sassha.html']")).to_contain_text("partly live")
        expect(page.locator("a[href^='playgrounds/']")).to_have_count(len(PLAYGROUNDS))


@pytest.mark.parametrize("slug", PLAYGROUNDS)
def test_a_playground_runs_everything(browser, site, slug):
    with visit(browser, site.page(slug)) as page:
        harness.run_everything(page)
        assert page.locator(".iv-banner, .iv-still-only").all_inner_texts() == []


@pytest.mark.parametrize("lost", ["worker.js", "pages.zip", "libembed-amd.js"])
def test_if_python_cannot_start_the_page_says_so_and_keeps_its_figures(browser, site, lost):
    (file,) = [one for one in site.folder.rglob(lost) if "lab" not in one.parts[-4:]]
    away = file.rename(file.with_suffix(".away"))
    try:
        with visit(browser, site.page("armijo"), state="failed") as page:
            expect(page.locator(".iv-progress")).to_contain_text("Python could not start")
            expect(page.locator(".iv-stored .main-svg").first).to_be_visible()
    finally:
        away.rename(file)


def test_the_first_picture_needs_no_script_and_gives_way_to_the_figure(browser, site):
    with visit(browser, site.page("armijo"), state=None, java_script_enabled=False) as page:
        assert page.locator(".iv-first").bounding_box()["height"] > 200
    with visit(browser, site.page("armijo"), state=None) as page:
        expect(page.locator(".iv-first")).to_be_hidden()


def test_a_finger_moves_a_slider_on_a_phone(browser, site):
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
    with visit(browser, site.page("armijo"), **phone) as page:
        box = page.locator(".iv-explorer").first
        before = drawn(box)
        box.locator(".noUi-base").first.tap(position={"x": 5, "y": 2})
        harness.until(page, lambda: drawn(box) != before)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_in_the_editor_an_exercise_checks_itself_and_an_edit_outlives_an_export(browser, site):
    solution = next(c for c in notebooks.read(NOTEBOOKS["armijo"]).cells if "<details>" in c.source)
    answer = solution.source.partition("```python\n")[2].partition("```")[0]
    widget = "window.jupyterapp?.shell.currentWidget"
    model = f"{widget}.content.model.sharedModel"
    keep = f"""answer => {{
        const cells = {model}.cells;
        cells.find(cell => cell.getSource().startsWith("@check")).setSource(answer);
        const code = cells.filter(cell => cell.cell_type == "code");
        for (const cell of code.slice(2)) if (!cell.getMetadata("tags")?.includes("exercise"))
            cell.setSource("");
    }}"""
    with visit(browser, site.page("armijo"), state=None) as page:
        page.get_by_role("link", name="Edit this lesson").click()
        page.wait_for_function(f"{widget}?.sessionContext?.session?.kernel?.status == 'idle'")
        page.evaluate(keep, answer)
        harness.command(page, "notebook:run-all-cells")
        outputs = f"JSON.stringify({model}.cells.map(cell => cell.outputs ?? []))"
        assert "Error" not in page.evaluate(outputs)
        assert "iv-good" in page.evaluate(outputs)
        page.locator(".jp-WindowedPanel-outer").first.evaluate("box => box.scrollTo(0, 0)")
        page.locator(".iv-explorer .main-svg").first.wait_for(state="attached")
        harness.command(page, "docmanager:save")
        published = site.folder / "lab/files" / notebook_of("armijo")
        published.write_text(published.read_text("utf-8").replace("Your turn", "Later"), "utf-8")
        page.reload()
        page.wait_for_function(f"{widget}?.context?.isReady")
        assert answer in page.evaluate(f"{model}.cells.map(cell => cell.getSource())")


def test_a_missing_npm_and_a_wrong_distribution_are_named(tmp_path, monkeypatch, capsys):
    need_node()
    place = distribution(tmp_path / "full")
    next(Path(place).glob("*.whl")).write_bytes(b"damaged")
    for wrong, cause in ((place, "does not match its hash"), (str(tmp_path), "could not read")):
        with pytest.raises(notebooks.Refusal, match=cause):
            Live(wrong)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["site", str(tmp_path / "site"), "--live"]) == 2
    assert "needs npm" in capsys.readouterr().err


@pytest.fixture(scope="module")
def whole_site(tmp_path_factory):
    """ICMLVIZ_LIVE_SITE may name a folder that holds one already."""
    need_node()
    folder = Path(os.environ.get("ICMLVIZ_LIVE_SITE") or tmp_path_factory.mktemp("all") / "site")
    if not folder.exists():
        assert main(["site", str(folder), "--live", "--jobs", "2"]) == 0
    with plain_files(folder.parent) as (address, sent):
        yield Site(f"{address}/{folder.name}", folder, sent)


@pytest.mark.full
def test_most_lessons_are_wholly_live(whole_site):
    assert (whole_site.folder / "index.html").read_text("utf-8").count("wholly live") >= 35


@pytest.mark.full
@pytest.mark.parametrize("slug", NOTEBOOKS | PRIMERS)
def test_whatever_is_live_runs_and_gives_the_recorded_verdict(browser, whole_site, slug):
    recorded = notebooks.recorded(notebooks.read(PAGES[slug]))
    with visit(browser, whole_site.page(slug)) as page:
        harness.run_everything(page)
        assert page.locator(".iv-banner").all_inner_texts() == []
        excuses = page.locator(".iv-still-only .iv-why").all_inner_texts()
        assert not any("could not run" in why for why in excuses), excuses
        if page.locator("[data-live=whole]").count():
            assert not any("needs" in why for why in excuses), excuses
        same_training = slug != "learned_optimizers"  # its training is chaotic: see the lesson
        for card in page.locator(".iv-live .iv-claim").all()[0 if same_training else 3 :]:
            text = card.locator("b").first.text_content()
            assert card.locator(".iv-verdict").text_content() == recorded[text], text
