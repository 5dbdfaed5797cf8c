"""One look for every figure. The colours are safe for colour blindness, on white and on black."""

from collections.abc import Sequence
from itertools import cycle
from math import ceil, log10
from typing import Any, NamedTuple


class Style(NamedTuple):
    colour: str
    symbol: str


ACCENTS = [Style("#e4580f", "circle"), Style("#e69f00", "star"), Style("#c2456f", "hexagram")]
QUIET = [
    Style("#3a86c4", "square"),
    Style("#1f9e85", "diamond"),
    Style("#9a7cc9", "triangle-up"),
    Style("#8a8f98", "x"),
    Style("#5fb9dd", "triangle-down"),
    Style("#9a8f4f", "cross"),
]
HATCHES = ["", "/", "\\", "-", "x", "|"]
DASHES = ["solid", "dashdot", "longdash", "dot", "dash"]
INK = "iv-ink"
"""Stands for the page's text colour, which the figure widget fills in."""
GRID = "rgba(128,128,128,0.2)"

SHADE = [[0, "rgba(70,130,180,0.07)"], [1, "rgba(70,130,180,0.07)"]]
"""For ground under paths. Filled contours overlap, so one faint tint deepens level by level."""
SEQUENTIAL = "Viridis"
DIVERGING = [[0, "#2166ac"], [0.5, "#f2f2f2"], [1, "#c4420a"]]


class Palette:
    """Fixes each name's colour and marker across a lesson: the paper's methods get the accents."""

    def __init__(self, *paper: str, rivals: Sequence[str] = ()) -> None:
        self._styles = {
            **dict(zip(paper, cycle(ACCENTS))),
            **dict(zip(rivals, cycle(QUIET))),
        }
        self._spare = cycle(QUIET[len(rivals) % len(QUIET) :] + QUIET[: len(rivals) % len(QUIET)])
        self._given = paper, rivals

    def copy(self) -> "Palette":
        paper, rivals = self._given
        return Palette(*paper, rivals=rivals)

    def __getitem__(self, name: str) -> Style:
        """The name's style. A name not listed gets the next quiet one."""
        if name not in self._styles:
            self._styles[name] = next(self._spare)
        return self._styles[name]


def _look(trace: dict[str, Any]) -> tuple[Any, ...]:
    """What is left of a line without its colour and dash."""
    marked = "markers" in trace["mode"] and trace.get("marker", {}).get("symbol")
    return marked, trace.get("meta"), trace.get("fill"), trace["line"].get("width", 2) < 1.5


def told_apart(trace: dict[str, Any], earlier: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The trace, with a dash of its own if only colour would tell it from an earlier line."""

    def listed(one: dict[str, Any]) -> bool:
        return one.get("showlegend", False) and "lines" in one.get("mode", "") and "line" in one

    if not listed(trace):
        return trace
    alike = (one for one in earlier if listed(one) and _look(one) == _look(trace))
    taken = {one["line"].get("dash", "solid") for one in alike}
    wanted = trace["line"].get("dash", "solid")
    dash = next((dash for dash in (wanted, *DASHES) if dash not in taken), wanted)
    return trace | {"line": trace["line"] | {"dash": dash}}


def translucent(colour: str, alpha: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{alpha})"


def axis(title: str, log: bool, limits: tuple[float, float] | None) -> dict[str, Any]:
    spec: dict[str, Any] = {
        "title": {"text": title, "standoff": 8, "font": {"size": 13}},
        "gridcolor": GRID,
        "linecolor": "rgba(128,128,128,0.6)",
        "showline": True,
        "zeroline": False,
        "automargin": True,
        "exponentformat": "power",
        "minexponent": 5,
    }
    if log:
        spec |= {"type": "log", "minorloglabels": "complete"}
    if limits is not None:
        spec["range"] = [log10(end) if log else float(end) for end in limits]
    return spec


def log_ticks(low: float, high: float) -> dict[str, Any]:
    """Ticks for a log axis that shows this range. Plotly's own collide over a decade or two."""
    decades = log10(high) - log10(low)
    if decades > 2.4:
        return {
            "tickmode": "linear",
            "dtick": ceil(decades / 7),
            "tickformat": "",
            "minexponent": 3,
        }
    if decades > 0.6:
        return {"tickmode": "linear", "dtick": "D2", "tickformat": ",~g"}
    return {"tickmode": "auto", "nticks": 5, "tickformat": ",~g"}


def layout(height: int) -> dict[str, Any]:
    return {
        "height": height,
        "margin": {"l": 60, "r": 16, "t": 12, "b": 46},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"size": 12, "color": INK, "family": "system-ui, sans-serif"},
        "hovermode": "closest",
        "hoverlabel": {"namelength": -1},
    }
