"""A loss surface, from above or in 3-D, with optimizers' paths on it."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from icmlviz.arrays import Array
from icmlviz.plots import theme
from icmlviz.plots.plot import Limits, Plot, colour_bar, numbers
from icmlviz.problems.geometry import Surface
from icmlviz.settings import require

View = Literal["contour", "3-D"]
LEVELS = 10


def _visible(path: Array, surface: Surface) -> Array:
    low, high = (surface.x[0], surface.y[0]), (surface.x[-1], surface.y[-1])
    return np.asarray(((path >= low) & (path <= high)).all(axis=1))


def _height_at(path: Array, surface: Surface, z: Array) -> Array:
    """The drawn surface's height under each point of a path."""
    columns = np.array([np.interp(path[:, 0], surface.x, row) for row in z]).T
    return np.array([np.interp(y, surface.y, c) for y, c in zip(path[:, 1], columns, strict=True)])


def landscape(
    surface: Surface,
    title: str = "Loss landscape",
    *,
    paths: Mapping[str, Array] | None = None,
    view: View = "contour",
    label: str = "loss",
    scale: Callable[[Array], Array] | None = None,
    limits: Limits | None = None,
    **options: Any,
) -> Plot:
    """Draw a surface, and `paths` of shape (steps, 2) on it. Other options are those of `Plot`.

    `scale`, such as np.sqrt, transforms the heights: say so in `label`. Give several plots the
    same `limits` to make their colours comparable.
    """
    require("view", view, View)
    z = numbers(scale(surface.loss) if scale else surface.loss)
    known = z[np.isfinite(z)]
    span = (known.min(), known.max()) if known.size else (0, 1)
    low, high = span if limits is None else limits
    x_range, y_range = (surface.x[0], surface.x[-1]), (surface.y[0], surface.y[-1])
    options = {"height": 380, "x": surface.axes[0], "y": surface.axes[1], **options}
    options["note"] = f"{surface.note} {options.get('note', '')}".strip()
    if paths and view == "contour":
        options["note"] = f"Shading deepens with {label}. {options['note']}".strip()
    plot = Plot(title, x_range=x_range, y_range=y_range, **options)
    ground: dict[str, Any] = {"x": surface.x, "y": surface.y, "z": z, "colorbar": colour_bar(label)}
    ground["showscale"] = view == "contour" and not paths
    if view == "contour":
        size = float(f"{(high - low) / LEVELS:.1g}") or 1.0
        plot.add(
            type="contour",
            **ground,
            colorscale=theme.SHADE if paths else theme.SEQUENTIAL,
            contours={"start": (low // size + 1) * size, "end": high - size / 2, "size": size},
            line={"width": 0.6, "color": "rgba(128,128,128,0.45)", "smoothing": 0},
            hovertemplate="(%{x:.2f}, %{y:.2f}): %{z:.3g}<extra></extra>",
        )
    else:
        axes = {key: plot.layout.pop(key) for key in ("xaxis", "yaxis")}
        axes["zaxis"] = theme.axis(ground["colorbar"]["title"]["text"], False, (low, high))
        keys = ("gridcolor", "range")
        plot.layout["margin"] = dict.fromkeys("lrtb", 0)
        plot.layout["scene"] = {
            **{
                key: {"title": {"text": axis["title"]["text"]}} | {k: axis[k] for k in keys}
                for key, axis in axes.items()
            },
            "aspectratio": {"x": 1.2, "y": 1.2, "z": 0.6},
            "camera": {"eye": {"x": -0.7, "y": -1.6, "z": 1.1}, "center": {"z": -0.2}},
        }
        colours = [[0, "#dbe7f1"], [1, "#2f6690"]] if paths else theme.SEQUENTIAL
        plot.add(type="surface", **ground, colorscale=colours, cmin=low, cmax=high, opacity=0.85)

    if paths and view == "contour":
        starts = np.unique([path[0] for path in paths.values()], axis=0)
        ring = {"symbol": "circle-open", "size": 13, "color": theme.INK, "line": {"width": 2}}
        plot.add("start", x=starts[:, 0], y=starts[:, 1], mode="markers", marker=ring)
    for name, path in (paths or {}).items():
        inside = _visible(path, surface)
        fate = (
            ""
            if inside[-1]
            else " (off the map)"
            if np.abs(path[-1]).max() < 1e6
            else " (diverged)"
        )
        colour, symbol = plot.palette[name]
        line = {"color": colour, "width": 2}
        end = {"color": colour, "size": 12, "line": {"color": theme.INK, "width": 1}}
        if view == "contour":
            near = numbers(np.where(np.abs(path) < 1e6, path, np.nan))
            plot.add(name + fate, x=near[:, 0], y=near[:, 1], mode="lines", line=line, meta=symbol)
            tip = {"x": near[-1:, 0], "y": near[-1:, 1], "marker": end | {"symbol": symbol}}
            plot.add(name + fate, **tip, mode="markers", showlegend=False)
        else:
            x, y = np.where(inside, path.T, np.nan)
            lifted = _height_at(np.column_stack([x, y]), surface, z) + 0.02 * (high - low)
            trace = {"type": "scatter3d", "x": x, "y": y, "z": lifted, "mode": "lines"}
            plot.add(name + fate, **trace, line=line | {"width": 6})
            trace |= {"x": x[-1:], "y": y[-1:], "z": lifted[-1:], "mode": "markers"}
            plot.add(name + fate, **trace, marker=end | {"size": 6}, showlegend=False)
    return plot
