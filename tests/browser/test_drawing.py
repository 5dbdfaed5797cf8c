"""The shortcuts that figures take draw what plotly.js would have drawn."""

import gzip
from functools import partial

import numpy as np
import pytest

pytest.importorskip("playwright", reason="the browser tests need `pip install playwright`")

import plotly.graph_objects as go

import icmlviz as iv
from icmlviz.catalog import lessons
from icmlviz.cli import site
from icmlviz.widgets.explorer import Explorer
from icmlviz.widgets.figure import panels_of
from icmlviz.widgets.page import zipped_plotly
from icmlviz.widgets.wire import to_json
from tests.lessons.loading import defined

pytestmark = pytest.mark.browser
# Gives the calls of Plotly.react for the last of these specs, and what is then in the SVG.
SHOW = """async ([specs, shortcut]) => {
  const el = document.querySelector("main").appendChild(document.createElement("div"));
  const state = {query: {}}, heard = {}, react = Plotly.react, move = moveMarks;
  const feed = {get: (name) => state[name], on: (name, f) => (heard[name] = f), off() {}};
  let calls, close;
  Plotly.react = (...given) => (calls++, react(...given));
  if (!shortcut) moveMarks = () => false;
  for (state.spec of specs) {
    calls = 0;
    if (close) heard["change:spec"]();
    close ??= render({el, model: {get: () => "", widget_manager: {get_model: async () => feed}}});
    await new Promise((drawn) => el.addEventListener("icmlviz-drawn", drawn, {once: true}));
  }
  const anonymous = (text) => text.replace(/(trace|clip)[0-9a-f]{6}|[-_]?[0-9a-f]{6}(?=\\W)/g, "");
  const parts = [...el.querySelectorAll(".cartesianlayer *")].map((node) => anonymous([
    node.localName, node.children.length ? "" : node.textContent,
    ...[...node.attributes].map(({name, value}) =>
      `${name}=${name == "style" ? value.split(/; ?/).sort() : value} `).sort()].join(" ")));
  const types = [...el.querySelectorAll(".js-plotly-plot")].flatMap(
    (plot) => plot._fullData.map((trace) => trace.type));
  close();
  el.remove();
  [Plotly.react, moveMarks] = [react, move];
  return {calls, parts, types};
}"""


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawing")
    files = site.shared_files() | {"plotly.min.js": gzip.decompress(zipped_plotly())}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    (folder / "page.html").write_text(site.page("Drawing", "", figures=True), "utf-8")
    with browser.new_page() as opened:
        opened.goto((folder / "page.html").as_uri())
        yield opened


def shown(page, *results, shortcut=True):
    return page.evaluate(SHOW, [[to_json(panels_of(result)) for result in results], shortcut])


def test_kinds_of_trace_are_set_up_when_a_figure_first_needs_them(page):
    page.reload()
    waiting = page.evaluate("Plotly.icmlvizWaiting.length")
    assert shown(page, held().line("a", X, X))["types"] == ["scatter"]
    assert page.evaluate("Plotly.icmlvizWaiting.length") == waiting > 30
    assert shown(page, held().add(type="violin", y=X))["types"] == ["violin"]
    assert 0 < page.evaluate("Plotly.icmlvizWaiting.length") < waiting
    assert shown(page, go.Figure(go.Barpolar(r=[1, 2])))["types"] == ["barpolar"]


X = np.linspace(0.1, 1, 12)
free = partial(iv.Plot, "Marks", x="x", y="y")
held = partial(free, y_range=(0.01, 2))


def gapped(a):
    return np.where(a < X, np.nan, X)


def part(a):
    return X[: int(10 * a)]


MOVING = {
    "line": lambda a: held().line("still", X, X).line("a", X, a * X).theory("b", X, X**a),
    "log": lambda a: held(log_x=True, log_y=True).line("a", X, a * X).hline("level", 1),
    "gap": lambda a: held(x_range=(0, 1)).line("a", X, gapped(a)).points("b", X, gapped(a)),
    "nothing": lambda a: held(x_range=(0, 1)).points("a", X, X * (np.nan if a > 0.5 else 1)),
    "points": lambda a: held(x_range=(0, 1), equal=True).points("a", a * X, X, opacity=0.5),
    "band": lambda a: held().band("a", X, [a * X, X, 2 * X]).line("b", X, X),
    "region": lambda a: held().region("a", [0, 1, 1], [0, a, 1]).histogram("b", a * X, X),
    "arrow": lambda a: held().arrow("a", (0, 1), (1, a)).text(f"<{a}", 0.5, 1),
    "heatmap": lambda a: held().heatmap(np.outer(X[:5], X) * a, label="z", limits=(0, 1)),
    "layers": lambda a: held().theory("a", X, a * X).points("b", X, X).theory("c", X, X**a),
    "inside": lambda a: free().line("a", X, X).points("b", a, a, size=12),
    "length": lambda a: (
        held(x_range=(0, 1)).line("a", part(a), part(a)).points("b", part(a), part(a))
    ),
    "names": lambda a: held(x_range=(0, 1)).add(
        x=part(a), y=part(a), text=list(map(str, part(a))), mode="text"
    ),
    "finer grid": lambda a: held(x_range=(0, 1)).heatmap(
        np.outer(part(a), X), x=a * X, y=part(a), label="z", limits=(0, 1)
    ),
    "over a map": lambda a: held().add(type="contour", z=np.eye(3)).line("a", X, a * X),
}
RESHAPING = {
    "range": lambda a: free().line("a", X, a * X),
    "near the edge": lambda a: free().theory("a", X, X).points("b", 0.5, a + 0.19, size=12),
    "equal axes": lambda a: free(equal=True).line("a", X, a * X),
    "colour scale": lambda a: held().heatmap(np.outer(X, X) ** a, label="z"),
    "guide": lambda a: held().line("a", X, a * X).vline("b", a),
    "longer axis": lambda a: held().line("a", part(a), part(a)),
    "default mode": lambda a: held(x_range=(0, 1)).add(
        x=np.repeat(part(a), 3), y=np.repeat(part(a), 3)
    ),
    "emptied": lambda a: (
        held(x_range=(0, 1)).line("a", X, X).points("b", X[2 * a < X], X[2 * a < X])
    ),
    "bars": lambda a: held().bars("a", "pq", [a, 1]),
    "stack": lambda a: held().add(x=X, y=a * X, stackgroup="1").add(x=X, y=X, stackgroup="1"),
}


@pytest.mark.parametrize("order", [(0.4, 0.8), (0.4, 0.8, 0.4)])
@pytest.mark.parametrize("name", MOVING | RESHAPING)
def test_marks_move_alone_only_where_that_gives_the_same_picture(page, name, order):
    plots = list(map((MOVING | RESHAPING)[name], order))
    moved, redrawn = shown(page, *plots), shown(page, *plots, shortcut=False)
    assert moved["parts"] == redrawn["parts"] != shown(page, plots[-2])["parts"]
    assert moved["calls"] == (name in RESHAPING)


@pytest.mark.full
@pytest.mark.parametrize("slug", lessons())
def test_an_opening_figure_that_has_moved_looks_as_if_redrawn(page, slug):
    explorer = next(iter(defined(slug, Explorer).values()))
    for name, control in explorer.controls.items():
        if isinstance(control, iv.Steps):
            middle = len(control.values) // 2
            results = [explorer(**{name: v}) for v in control.values[middle - 1 : middle + 1]]
            # plotly's margins can differ by a few pixels between a first drawing and a second
            own = shown(page, *results, shortcut=False), shown(page, results[-1])
            assert shown(page, *results)["parts"] in [one["parts"] for one in own], name
