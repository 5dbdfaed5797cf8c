"""`icmlviz site DIR`: the gallery, the lessons and the scoreboard as plain files."""

import copy
import posixpath
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from bs4 import BeautifulSoup
from tqdm import tqdm

from icmlviz.catalog import FRONT_PAGES, lessons, notebook_of, playgrounds
from icmlviz.cli import answers, copies, notebooks
from icmlviz.cli.check import execute
from icmlviz.cli.ledger import place
from icmlviz.cli.prose import prose, require_typesetting
from icmlviz.cli.web.site import Live, Plan
from icmlviz.pages import gallery
from icmlviz.pages.header import card, short_names
from icmlviz.pages.scoreboard import filters
from icmlviz.pages.templates import render
from icmlviz.widgets.claim import WIDGET_VIEW
from icmlviz.widgets.page import asset

WIDGET_STATE = "application/vnd.jupyter.widget-state+json"
ABSENT = b'<p class="iv-absent">'
"""Marks the page that stands in for a notebook, so that no link is dead or needs changing later."""
LIVE = {"whole": b'data-live="whole"', "part": b'data-live="part"'}
"""Marks a live page, and how much of it runs."""


def figure(spec: str) -> str:
    """Markup that `site.js` turns into the same figures as a notebook shows."""
    safe = spec.replace("<", "\\u003c")
    return f'<div class="iv-still"><script type="application/json">{safe}</script></div>'


def _stills(reference: str, widgets: Mapping[str, Any]) -> Iterator[str]:
    """The figures and cards inside a widget, without its controls."""
    model = widgets[reference.removeprefix("IPY_MODEL_")]
    state = model["state"]
    if "feed" in state:
        yield figure(widgets[state["feed"].removeprefix("IPY_MODEL_")]["state"]["spec"])
    elif model["model_name"] == "HTMLModel":
        yield state["value"]
    for child in state.get("children", ()):
        yield from _stills(child, widgets)


def _cell(cell: Any, widgets: Mapping[str, Any]) -> dict[str, Any]:
    """The HTML that a cell shows, and the code that is folded under it."""
    if cell.cell_type == "markdown":
        return {"shown": [prose(cell.source, cell.get("attachments"))], "folded": ""}
    if cell.cell_type != "code" or answers.is_checker(cell):
        return {"shown": [], "folded": ""}
    code = prose(f"````python\n{cell.source}\n````")
    if "exercise" in notebooks.tags(cell):
        return {"shown": [code], "folded": ""}
    shown: list[str] = []
    for output in cell.outputs:
        data = output.get("data", {})
        if WIDGET_VIEW in data:
            shown += _stills(data[WIDGET_VIEW]["model_id"], widgets)
        elif "text/html" in data:
            shown.append(data["text/html"])
    moves = any(WIDGET_VIEW in output.get("data", {}) for output in cell.outputs)
    return {"shown": shown, "folded": code, "moves": moves}


def page(title: str, body: str, *, up: str = "", figures: bool = False) -> str:
    return render("site.html", title=title, body=body, up=up, figures=figures)


def _page_of(slug: str) -> str:
    return notebook_of(slug).removesuffix(".ipynb") + ".html"


def _published(name: str, title: str, body: str, *, figures: bool = False) -> bytes:
    """The page at `name`, with links to pages in place of notebooks, and one shared style."""
    known = {*FRONT_PAGES, *map(notebook_of, short_names())}
    soup = BeautifulSoup(body, "html.parser")
    for style in soup.select("style"):
        if style.string == asset("page.css"):
            style.decompose()
    for link in soup.select("a[href*='.ipynb']"):
        target = urlsplit(str(link["href"]))
        if target.netloc or not target.path.endswith(".ipynb"):
            continue
        if posixpath.normpath(posixpath.join(posixpath.dirname(name), target.path)) in known:
            link["href"] = target._replace(
                path=target.path.removesuffix(".ipynb") + ".html"
            ).geturl()
        else:
            link.unwrap()
    return page(title, str(soup), up="../" * name.count("/"), figures=figures).encode()


def shared_files() -> dict[str, bytes]:
    styles = asset("page.css") + asset("explorer.css") + asset("site.css", "cli")
    drawing = asset("slides.js") + asset("marks.js") + asset("figure.js")
    drawing = drawing.replace("export default { render };", "")  # modules need a server
    return {
        "site.css": styles.encode(),
        "site.js": (drawing + asset("site.js", "cli")).encode(),
        "plotly.min.js": files("plotly").joinpath("package_data/plotly.min.js").read_bytes(),
    }


def _lesson(slug: str, notebook: Any, live: Live | None) -> bytes:
    pictures = [  # the notebook's stills, which show while plotly.js loads
        [out.data["image/png"] for out in copies.stills_of(cell)] for cell in notebook.cells
    ]
    run = live.watched(notebook) if live else notebook
    _, error = execute(run, notebooks.path(slug).parent, seed=0, widgets=True)
    if error:
        raise notebooks.Refusal(error)
    widgets = run.metadata.get("widgets", {}).get(WIDGET_STATE, {}).get("state", {})
    cells = [_cell(cell, widgets) for cell in notebook.cells]
    plan: Plan | None = live.plan(run) if live else None
    about = {"slug": slug, "notebook": notebook_of(slug), "pictures": pictures}
    body = render("site_lesson.html", cells=cells, plan=plan, **about)
    title = notebook.metadata.get("title", short_names()[slug])
    return _published(_page_of(slug), title, body, figures=True)


def _exported(file: Path) -> bool:
    return file.exists() and ABSENT not in file.read_bytes()


def _surroundings(folder: Path) -> dict[str, bytes]:
    """Every file but the pages of the lessons that this run, or an earlier one, has exported."""
    root, contents = notebooks.root(), shared_files()
    exported = [slug for slug in short_names() if _exported(folder / _page_of(slug))]
    pages = {slug: (folder / _page_of(slug)).read_bytes() for slug in exported}
    alive = {slug: how for slug in pages for how, mark in LIVE.items() if mark in pages[slug]}
    for slug, name in short_names().items():
        if slug not in exported:
            other = "playground" if slug in playgrounds() else "primer"
            kind, about = "lesson" if slug in lessons() else other, card(slug, ways=True)
            body = render("site_absent.html", slug=slug, name=name, kind=kind, card=about.markup)
            contents[_page_of(slug)] = _published(_page_of(slug), name, body)
        elif (picture := root / f"thumbnails/{slug}.png").exists():
            contents[f"thumbnails/{slug}.png"] = picture.read_bytes()
    index, scores = (notebooks.read(root / f"{name}.ipynb") for name in ("index", "scoreboard"))
    body = prose(index.cells[0].source) + gallery.markup(exported, alive)
    contents["index.html"] = _published("index.html", "icmlviz", body)
    body = "".join(
        prose(c.source) if c.cell_type == "markdown" else filters().markup for c in scores.cells
    )
    contents["scoreboard.html"] = _published("scoreboard.html", scores.metadata.title, body)
    plan = root / "syllabus.ipynb"  # a course that was copied before there was one has none
    weeks = notebooks.read(plan if plan.exists() else notebooks.shipped() / plan.name)
    body = "".join(prose(cell.source) for cell in weeks.cells if cell.cell_type == "markdown")
    contents["syllabus.html"] = _published("syllabus.html", weeks.metadata.get("title", ""), body)
    return contents


def _read(slugs: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for slug in slugs:
        try:
            yield slug, copies.unsolved(slug)
        except notebooks.Refusal as error:
            print(f"{slug} was left out: {error}", file=sys.stderr)


def site(folder: Path, slugs: Sequence[str], jobs: int, live: Live | None = None) -> int:
    require_typesetting()
    place(_surroundings(folder), folder)  # whatever can fail here should, before the long part
    sources, machinery = dict(_read(slugs)), {}
    if live:
        editable = {notebook_of(slug): copy.deepcopy(one) for slug, one in sources.items()}
        machinery = live.shared_files() | live.editor_files(editable, folder)
    kept, done, pool = place(machinery, folder), 0, ThreadPoolExecutor(jobs)
    try:
        runs = {pool.submit(_lesson, slug, one, live): slug for slug, one in sources.items()}
        for run in tqdm(as_completed(runs), total=len(runs), unit="lesson", disable=None):
            try:
                kept += place({_page_of(runs[run]): run.result()}, folder)
                done += 1
            except notebooks.Refusal as error:
                print(f"{runs[run]} was left out: {error}", file=sys.stderr)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        kept += place(around := _surroundings(folder), folder)
    copies.report(done + len(around) + len(machinery), kept, folder)
    return 0 if done == len(slugs) else 1
