"""The page that we are on, and static pieces of it."""

import gzip
import html
import os
import re
from functools import cache
from importlib.resources import files
from typing import Literal, cast

OWN_PLOTLY = "ICMLVIZ_PAGE_HAS_PLOTLY"
"""Set for a kernel whose page fetches plotly.js from the server."""


def on_dashboard() -> bool:
    """Whether Voila is running this kernel."""
    return os.environ.get("SERVER_SOFTWARE", "").startswith("voila")


Part = Literal["everything", "claims", "studies", "definitions"]


def part_to_run() -> Part:
    """What `icmlviz check` asks of this kernel. It skips whatever nobody will look at."""
    return cast(Part, os.environ.get("ICMLVIZ_PART") or "everything")


@cache
def asset(name: str, package: str = "widgets") -> str:
    return files(f"icmlviz.{package}").joinpath(name).read_text(encoding="utf-8")


@cache
def zipped_plotly() -> bytes:
    """plotly.js, with its kinds of trace left for `figure.js` to set up when a plot needs them.

    Setting up all of them, maps and WebGL included, is over half of its time to start. The bundle
    does that in one call, `register([a(), b(), …])`. If it ever does not, it goes as it is.
    """
    script = files("plotly").joinpath("package_data/plotly.min.js").read_bytes()
    script = re.sub(
        rb"\.register\(\[((?:[\w$]+\(\),){30,}[\w$]+\(\))\]\)",
        lambda call: b".icmlvizWaiting=[%s]" % call[1].replace(b"()", b""),
        script,
    )
    return gzip.compress(script, compresslevel=2)


def styled(markup: str) -> str:
    return f"<style>{asset('page.css')}</style>{markup}"


def banner(error: BaseException) -> str:
    notes = getattr(error, "__notes__", ())
    text = html.escape("\n".join([f"{type(error).__name__}: {error}", *notes]))
    return f'<div class="iv-card iv-banner" role="alert">{text}</div>'


class Block:
    """A piece of HTML that displays itself, with a line of plain text for consoles."""

    def __init__(self, markup: str, text: str) -> None:
        self.markup, self.text = markup, text

    def _repr_html_(self) -> str:
        return styled(self.markup)

    def __repr__(self) -> str:
        return self.text
