"""The widget that draws figures. plotly.js travels once a page, from the installed package."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import anywidget
import ipywidgets as w
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display

from icmlviz.plots.plot import Plot
from icmlviz.widgets.cleanup import until_rerun
from icmlviz.widgets.download import to_csv
from icmlviz.widgets.page import OWN_PLOTLY, asset, zipped_plotly
from icmlviz.widgets.wire import Panel, panel, to_json


class PlotlyLibrary(w.Widget):
    """Never displayed. Every figure refers to the same one."""

    script = traitlets.Bytes().tag(sync=True)


@cache
def _library() -> PlotlyLibrary:
    return PlotlyLibrary(script=b"" if OWN_PLOTLY in os.environ else zipped_plotly())


class Feed(w.Widget):
    """Carries a figure's changes and messages.

    They cannot go to the figure itself: an anywidget that takes over two seconds to start, as on a
    busy laptop, ignores the kernel from then on.
    """

    spec = traitlets.Unicode("[]").tag(sync=True)
    query = traitlets.Dict().tag(sync=True)


class Figures(anywidget.AnyWidget):
    """Plots and captions, side by side where they fit."""

    _esm = "".join(
        asset(f"{part}.js") for part in ("sliders", "tools", "slides", "marks", "figure")
    )
    _css = asset("page.css") + asset("explorer.css")
    library = traitlets.Instance(PlotlyLibrary).tag(sync=True, **w.widget_serialization)
    feed = traitlets.Instance(Feed).tag(sync=True, **w.widget_serialization)
    clickable = traitlets.Bool(False).tag(sync=True)
    name = traitlets.Unicode().tag(sync=True)

    def __init__(self, *, clickable: bool = False, name: str = "") -> None:
        super().__init__(library=_library(), feed=Feed(), clickable=clickable, name=name)
        self.panels: Sequence[Panel] = ()

    def draw(self, panels: Sequence[Panel]) -> None:
        self.panels, self.feed.spec = panels, to_json(panels)

    def download(self, name: str) -> None:
        self.feed.send({"download": f"{name}.csv", "text": to_csv(self.panels)})


def panels_of(result: Any) -> list[Panel]:
    """The figures and captions in a result. Progress may be mixed in; anything else is an error."""
    found = []
    for part in result if isinstance(result, tuple | list) else (result,):
        if (made := panel(part)) is not None:
            found.append(made)
        elif not (part is None or isinstance(getattr(part, "progress", part), float)):
            raise TypeError(f"expected plots or text to show, but got {type(part).__name__}")
    return found


def show(*figures: Any) -> None:
    """Display plots, plotly figures and captions that need no controls."""
    widget = Figures()
    widget.draw(panels_of(figures))
    until_rerun(widget)
    display(widget)


# A Plot at the end of a cell displays itself.
if (shell := get_ipython()) and shell.display_formatter:
    shell.display_formatter.ipython_display_formatter.for_type(Plot, show)
