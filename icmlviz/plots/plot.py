"""A plotly figure under construction, in the project's theme."""

import html
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from icmlviz.arrays import Array
from icmlviz.evidence.intervals import quantiles
from icmlviz.plots import theme
from icmlviz.plots.theme import Palette

Limits = tuple[float, float]


def literal(text: object) -> str:
    """Plotly reads some HTML in its labels. This keeps text as text."""
    return html.escape(str(text), quote=False)


def numbers(values: ArrayLike) -> Array:
    """Floats, with a gap (NaN) in place of whatever is not finite."""
    array = np.asarray(values, dtype=float)
    return np.where(np.isfinite(array), array, np.nan)


def _trails(tails: Array, heads: Array) -> Array:
    """Segments joined end to end where they meet, since each gap costs the browser an element."""
    unused = defaultdict(list)
    for a, b in zip(map(tuple, tails.tolist()), map(tuple, heads.tolist()), strict=True):
        unused[a].append(b)
        unused[b].append(a)
    path: list[tuple[float, ...]] = []
    for start in list(unused):
        while unused[start]:
            path.append(here := start)
            while unused[here]:
                there = unused[here].pop()
                unused[there].remove(here)
                path.append(here := there)
            path.append((np.nan, np.nan))
    return np.reshape(path[:-1], (-1, 2))


class Plot:
    """Axes to draw on. Each method adds to them and returns the plot, so that calls chain.

    `data` and `layout` are plotly's own dictionaries: building them directly is many times faster
    than going through `plotly.graph_objects`, which matters behind a slider. A series takes its
    style from its name, or from the name given as `like`. One whose name is "" has no legend entry.
    """

    def __init__(
        self,
        title: str,
        *,
        x: str,
        y: str,
        log_x: bool = False,
        log_y: bool = False,
        x_range: Limits | None = None,
        y_range: Limits | None = None,
        palette: Palette | None = None,
        note: str = "",
        height: int = 300,
        wide: bool = False,
        equal: bool = False,
    ) -> None:
        self.title, self.note, self.wide = title, note, wide
        self.palette = palette.copy() if palette else Palette()
        self.data: list[dict[str, Any]] = []
        self.layout: dict[str, Any] = theme.layout(height) | {
            "xaxis": theme.axis(literal(x), log_x, x_range),
            "yaxis": theme.axis(literal(y), log_y, y_range),
            "uirevision": f"{x} {y}",
        }
        self._spans: dict[str, Limits] = {}
        for axis, limits in (("xaxis", x_range), ("yaxis", y_range)):
            self._fit_ticks(axis, np.array(() if limits is None else limits))
        if equal:
            self.layout["xaxis"]["constrain"] = "domain"
            self.layout["yaxis"] |= {"scaleanchor": "x", "constrain": "domain"}

    def add(self, name: str = "", /, **trace: Any) -> Self:
        """Add any plotly trace, given by its attributes."""
        label = {"name": literal(name), "legendgroup": literal(name), "showlegend": bool(name)}
        self.data.append(theme.told_apart({"type": "scatter", **label, **trace}, self.data))
        return self

    def _xy(self, x: ArrayLike, y: ArrayLike) -> dict[str, Array]:
        xs, ys = numbers(np.ravel(x)), numbers(np.ravel(y))
        if xs.shape != ys.shape:
            raise ValueError(f"{self.title}: x has {xs.size} values but y has {ys.size}")
        for axis, values in (("xaxis", xs), ("yaxis", ys)):
            if "range" not in self.layout[axis]:
                self._fit_ticks(axis, values)
        return {"x": xs, "y": ys}

    def _fit_ticks(self, axis: str, values: Array) -> None:
        automatic = self.layout[axis].get("tickmode") != "array"
        if automatic and self.layout[axis].get("type") == "log" and (values > 0).any():
            shown = np.append(values[values > 0], self._spans.get(axis, ()))
            self._spans[axis] = shown.min(), shown.max()
            self.layout[axis] |= theme.log_ticks(*self._spans[axis])

    def line(
        self,
        name: str,
        x: ArrayLike,
        y: ArrayLike,
        *,
        like: str | None = None,
        dash: str = "solid",
        width: float = 2.2,
        markers: int = 6,
    ) -> Self:
        """A curve, with at most `markers` markers so that it is known by more than its colour."""
        colour, symbol = self.palette[like or name]
        return self.add(
            name,
            **self._xy(x, y),
            mode="lines+markers" if markers else "lines",
            line={"color": colour, "width": width, "dash": dash},
            marker={"color": colour, "symbol": symbol, "size": 7, "maxdisplayed": markers},
        )

    def lines(
        self,
        name: str,
        x: ArrayLike,
        ys: ArrayLike,
        *,
        like: str | None = None,
        opacity: float = 0.3,
    ) -> Self:
        """A bundle of thin curves, one for each row of `ys`, as a single series."""
        rows = np.broadcast_arrays(np.atleast_2d(x), np.atleast_2d(ys))
        broken = [np.column_stack([part, np.full(len(part), np.nan)]) for part in rows]
        colour = theme.translucent(self.palette[like or name].colour, opacity)
        return self.add(name, **self._xy(*broken), mode="lines", line={"color": colour, "width": 1})

    def band(
        self,
        name: str,
        x: ArrayLike,
        samples: ArrayLike,
        *,
        like: str | None = None,
        dash: str = "solid",
        cover: Limits = (0.1, 0.9),
        markers: int = 6,
    ) -> Self:
        """The median of `samples` (one row for each seed), in a band between two quantiles."""
        rows = np.atleast_2d(np.asanyarray(samples, float))
        low, median, high = quantiles(rows, (cover[0], 0.5, cover[1]))
        if len(rows) > 1:
            shown = np.isfinite(median)
            high = np.minimum(high, np.max(np.asarray(rows)[np.isfinite(rows)], initial=-np.inf))
            fill = theme.translucent(self.palette[like or name].colour, 0.18)
            for edge, level, mode in ((low, cover[0], "none"), (high, cover[1], "tonexty")):
                self.add(
                    f"{name} ({level:.0%} quantile)",
                    **self._xy(np.asarray(x)[shown], edge[shown]),
                    mode="lines",
                    line={"width": 0},
                    fill=mode,
                    fillcolor=fill,
                    legendgroup=literal(name),
                    showlegend=False,
                    hoverinfo="skip",
                )
            note = f"Median and {100 * cover[0]:g}–{cover[1]:.0%} band over {len(rows)} seeds"
            note += ", or those that get that far." if np.ma.is_masked(rows) else "."
        else:
            note = "One run."
        if note not in self.note:
            self.note = f"{note} {self.note}".strip()
        return self.line(name, x, median, like=like, dash=dash, markers=markers)

    def theory(self, name: str, x: ArrayLike, y: ArrayLike, *, dash: str = "dash") -> Self:
        """A prediction or a ground truth: dashed, in the colour of the text."""
        line = {"color": theme.INK, "width": 1.6, "dash": dash}
        return self.add(name, **self._xy(x, y), mode="lines", line=line)

    def points(
        self,
        name: str,
        x: ArrayLike,
        y: ArrayLike,
        *,
        like: str | None = None,
        size: float = 8,
        opacity: float = 1.0,
        symbol: str | None = None,
        hover: Sequence[str] = (),
    ) -> Self:
        style = self.palette[like or name]
        marker = {"color": style.colour, "symbol": symbol or style.symbol, "size": size}
        texts = {"hovertext": [literal(text) for text in hover]} if hover else {}
        return self.add(
            name, **self._xy(x, y), mode="markers", marker=marker, opacity=opacity, **texts
        )

    def bars(
        self, name: str, labels: Sequence[object], heights: ArrayLike, *, like: str | None = None
    ) -> Self:
        """Bars by category. Each named series has its hatching; unnamed bars follow their label."""
        colours = [self.palette[like or name or str(label)].colour for label in labels]
        self.layout["xaxis"]["type"] = "category"
        self._fit_ticks("yaxis", numbers(heights))
        x = [literal(label) for label in labels]
        earlier = sum(trace["type"] == "bar" and trace["showlegend"] for trace in self.data)
        shape = theme.HATCHES[earlier % len(theme.HATCHES)] if name else ""
        hatch = {"shape": shape, "fillmode": "overlay", "fgcolor": "white", "solidity": 0.2}
        marker = {"color": colours, "pattern": hatch}
        return self.add(name, type="bar", x=x, y=numbers(heights), marker=marker)

    def histogram(
        self, name: str, values: ArrayLike, edges: ArrayLike, *, like: str | None = None
    ) -> Self:
        """The share of `values` in each bin, as a filled outline, so that several can overlap."""
        counts, bins = np.histogram(np.ravel(values), numbers(edges))
        heights = np.concatenate([[0], np.repeat(counts / max(np.size(values), 1), 2), [0]])
        return self.region(name, np.repeat(bins, 2), heights, like=like)

    def region(
        self,
        name: str,
        x: ArrayLike,
        y: ArrayLike,
        *,
        like: str | None = None,
        opacity: float = 0.2,
        dash: str = "solid",
    ) -> Self:
        """A shaded polygon. A NaN among the corners starts another."""
        colour = self.palette[like or name].colour
        fill = {"fill": "toself", "fillcolor": theme.translucent(colour, opacity)}
        line = {"color": colour, "width": 1.4, "dash": dash}
        return self.add(name, **self._xy(x, y), mode="lines", line=line, **fill)

    def segments(
        self,
        name: str,
        tails: ArrayLike,
        heads: ArrayLike,
        *,
        like: str | None = None,
        opacity: float = 0.4,
    ) -> Self:
        """Thin straight lines between pairs of points (x, y), such as a graph's edges."""
        x, y = _trails(np.reshape(tails, (-1, 2)), np.reshape(heads, (-1, 2))).T
        return self.lines(name, x, y, like=like, opacity=opacity)

    def bare(self) -> Self:
        """Hide the axes, for a diagram whose coordinates mean nothing."""
        for axis in ("xaxis", "yaxis"):
            self.layout[axis]["visible"] = False
        self.layout["margin"] = dict.fromkeys("lrtb", 12)
        return self

    def heatmap(
        self,
        z: ArrayLike,
        *,
        label: str,
        x: ArrayLike | None = None,
        y: ArrayLike | None = None,
        limits: Limits | None = None,
    ) -> Self:
        """A grid of values. Without `y` it reads like a matrix, with row 1 at the top."""
        grid = numbers(z)
        rows, columns = grid.shape
        low, high = (None, None) if limits is None else limits
        signed = (grid < 0).any() and (grid > 0).any() if low is None else low == -(high or 0)
        middle = {"zmid": 0} if signed else {}
        scale = middle if limits is None else {"zmin": low, "zmax": high}
        if y is None:
            self.layout["yaxis"]["autorange"] = "reversed"
        return self.add(
            type="heatmap",
            x=numbers(np.arange(columns) + 1 if x is None else x),
            y=numbers(np.arange(rows) + 1 if y is None else y),
            z=grid,
            colorscale=theme.DIVERGING if signed else theme.SEQUENTIAL,
            colorbar=colour_bar(label),
            showscale=all(trace.get("colorbar") != colour_bar(label) for trace in self.data),
            **scale,
        )

    def heatmaps(
        self, matrices: Mapping[str, Array], *, label: str, limits: Limits | None = None
    ) -> Self:
        """Named matrices of one shape, side by side on one colour scale."""
        padded = [
            np.pad(numbers(z), ((0, 0), (0, 2)), constant_values=np.nan) for z in matrices.values()
        ]
        width = padded[0].shape[1]
        centres = (width - 1) / 2 + width * np.arange(len(padded))
        self.ticks("x", centres, matrices).layout["yaxis"]["showgrid"] = False
        self.heatmap(np.hstack(padded)[:, :-2], label=label, limits=limits)
        self.data[-1]["meta"] = {"names": list(map(literal, matrices)), "width": width}
        return self

    def arrow(
        self, name: str, tail: ArrayLike, head: ArrayLike, *, like: str | None = None
    ) -> Self:
        colour = self.palette[like or name].colour
        tip = {"symbol": "arrow", "angleref": "previous", "size": [0, 13], "color": colour}
        line = {"color": colour, "width": 2.5}
        ends = self._xy(*np.transpose([tail, head]))
        return self.add(name, **ends, mode="lines+markers", line=line, marker=tip)

    def text(self, text: str, x: float, y: float, *, where: str = "top center") -> Self:
        """A label at a point of the data."""
        label = {"text": [literal(text)], "textposition": where, "cliponaxis": False}
        return self.add(**self._xy(x, y), mode="text", hoverinfo="skip", **label)

    def hline(self, name: str, y: float, *, dash: str = "dash") -> Self:
        """A level across the whole plot, such as a threshold."""
        self._xy(np.nan, y)
        return self._guide(name, dash, xref="paper", x0=0, x1=1, y0=float(y), y1=float(y))

    def vline(self, name: str, x: float, *, dash: str = "dot") -> Self:
        return self._guide(name, dash, yref="paper", y0=0, y1=1, x0=float(x), x1=float(x))

    def _guide(self, name: str, dash: str, **position: Any) -> Self:
        line = {"color": theme.INK, "width": 1.2, "dash": dash}
        label = {"name": literal(name), "showlegend": bool(name)}
        self.layout.setdefault("shapes", []).append(
            {"type": "line", "line": line, **label, **position}
        )
        return self

    def ticks(self, axis: Literal["x", "y"], at: ArrayLike, labels: Iterable[object]) -> Self:
        """Put these labels at these positions, in place of an axis's own ticks and grid."""
        text = [literal(label) for label in labels]
        ticks = {"tickmode": "array", "tickvals": numbers(at), "ticktext": text, "showgrid": False}
        self.layout[f"{axis}axis"] |= ticks
        return self

    def to_plotly(self) -> Any:
        """The same picture as a `plotly.graph_objects.Figure`, for a white page."""
        import plotly.graph_objects as go

        def inked(part: Any) -> Any:
            if isinstance(part, dict):
                return {key: inked(value) for key, value in part.items()}
            if isinstance(part, list):
                return [inked(value) for value in part]
            return "#222" if isinstance(part, str) and part == theme.INK else part

        figure = go.Figure(inked(self.data), inked(self.layout))
        title = {"text": literal(self.title), "subtitle": {"text": literal(self.note)}}
        return figure.update_layout(title=title, template="none", margin_t=70)


def colour_bar(label: str) -> dict[str, Any]:
    title = {"text": literal(label), "side": "right"}
    return {"title": title, "thickness": 10, "outlinewidth": 0, "exponentformat": "power"}
