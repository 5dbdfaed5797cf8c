import base64
import csv
import json

import numpy as np
import plotly.graph_objects as go
import pytest

import icmlviz as iv
from icmlviz.plots.theme import ACCENTS
from icmlviz.problems import Quadratic, surface
from icmlviz.widgets.download import to_csv
from icmlviz.widgets.figure import panels_of
from icmlviz.widgets.wire import to_json

BOWL = Quadratic([1.0, 2.0])
RULES = {"calm": iv.optim.sgd(0.1), "wild": iv.optim.sgd(30.0)}


def trace(plot, name):
    return next(one for one in plot.data if one["name"] == name)


def test_a_band_is_a_median_between_quantiles_and_says_so():
    plot = iv.Plot("", x="x", y="y").band("a", [0], np.arange(11.0)[:, None])
    assert [one["y"][0] for one in plot.data] == [1, 9, 5]
    assert plot.note == "Median and 10–90% band over 11 seeds."


@pytest.mark.filterwarnings("error")
def test_divergence_is_named_and_does_not_flatten_the_rest():
    plot = iv.plots.convergence(
        iv.optimize(BOWL, RULES, steps=300, seeds=4), palette=iv.Palette("calm")
    )
    assert trace(plot, "wild (diverged in 4 of 4)")
    assert trace(plot, "calm")["line"]["color"] == ACCENTS[0].colour
    assert plot.layout["yaxis"]["range"][1] < 5


def test_cost_axes_count_oracle_calls():
    twice = iv.optim.rule()(lambda x, s, f: x - 0.1 * f.grad(x) - 0 * f.hvp(x, x))
    plot = iv.plots.convergence(iv.optimize(BOWL, {"a": twice()}, steps=10), cost="gradients")
    assert (trace(plot, "a")["x"][-1], plot.layout["xaxis"]["title"]["text"]) == (
        20,
        "gradient evaluations",
    )


def test_a_path_in_3d_lies_on_the_surface():
    ground, path = surface(BOWL, (-2, 2), (-1, 1)), np.array([[1.5, 0.2], [-0.3, -0.9]])
    plot = iv.plots.landscape(ground, paths={"a": path}, view="3-D")
    np.testing.assert_allclose(trace(plot, "a")["z"], BOWL.value(path), atol=0.07)


def test_limits_may_be_an_array():
    def drawn(pair):
        plot = iv.Plot("", x="x", y="y", log_x=True, x_range=pair, y_range=pair)
        ground = iv.plots.landscape(surface(BOWL, (-2, 2), (-1, 1)), limits=pair)
        return to_json(panels_of([plot.heatmap(np.eye(2), label="z", limits=pair), ground]))

    assert drawn(np.array([0.5, 4.0])) == drawn((0.5, 4.0)) != drawn(None)


def test_every_kind_of_plot_is_valid_plotly():
    from icmlviz.papers.sequential.infinite_bandits import elimination

    ground, paths = surface(BOWL, (-2, 2), (-1, 1)), {"a": np.array([[0.0, 0], [9, 9]])}
    tuned = iv.tune(lambda c, seeds: 0 * seeds + c, {"a": lambda c: c}, {"c": [1, 2, 3]})
    regret = iv.plots.regret(
        iv.play(iv.bandits.Arms([0.1, 0.9]), {"a": iv.bandits.ucb()}, rounds=9, seeds=2)
    )
    marks = (
        iv.Plot("", x="x", y="y", equal=True)
        .lines("a", [0, 1], np.eye(2))
        .hline("b", 1)
        .vline("c", 1)
    )
    plots = [
        iv.plots.convergence(iv.optimize(BOWL, RULES, steps=9, seeds=2)),
        iv.plots.tuning(tuned, "c", x="c", y="score"),
        *(
            iv.plots.landscape(ground, paths=p, view=v)
            for p in (paths, None)
            for v in ("contour", "3-D")
        ),
        iv.plots.timeline(iv.bandits.Reservoir().history(elimination(0.03), rounds=200), "a"),
        regret,
        marks.arrow("d", [0, 0], [1, 1]).text("e", 0, 0).heatmap(np.eye(2), label="f"),
        iv.Plot("", x="x", y="y").bars("", ["a", "b"], [1, 2]),
    ]
    assert [len(plot.to_plotly().data) for plot in plots] == [len(plot.data) for plot in plots]
    assert "against the best arm" in regret.note
    assert "At the edge of the grid: a" in plots[1].note


def test_arrays_reach_the_browser_exactly():
    plot = iv.Plot("", x="x", y="y").line("a", [1, 2], [1e-200, np.inf]).hline("b", np.nan)
    sent = json.loads(to_json(panels_of(plot)), parse_constant=pytest.fail)[0]["data"][0]["y"]
    np.testing.assert_array_equal(np.frombuffer(base64.b64decode(sent["bdata"])), [1e-200, np.nan])


def test_csv_has_every_point_and_no_formula():
    ours = iv.Plot("=cmd()", x="x", y="y").line("a<b", [1, 2], [-3, 4]).heatmap([[5, 6]], label="z")
    rows = list(
        csv.reader(
            to_csv(panels_of((ours, "a caption", go.Figure(go.Scatter(x=[7], y=[8]))))).splitlines()
        )
    )
    assert rows[1] == ["'=cmd()", "a<b", "x", "y", "1.0", "-3.0", "", ""]
    assert [row[4:7] for row in rows[3:]] == [
        ["1.0", "1.0", "5.0"],
        ["2.0", "1.0", "6.0"],
        ["7", "8", ""],
    ]


def test_a_histogram_shows_shares_of_all_the_values():
    plot = iv.Plot("", x="x", y="share").histogram("h", [0.1, 0.2, 1.5, 9], [0, 1, 2])
    assert plot.data[0]["x"].tolist() == [0, 0, 1, 1, 2, 2]
    assert plot.data[0]["y"].tolist() == [0, 0.5, 0.5, 0.25, 0.25, 0]


def test_segments_are_one_series_with_gaps_on_a_valid_bare_figure():
    plot = iv.Plot("", x="", y="").segments("e", [(0, 1), (2, 3)], [(4, 5), (6, 7)]).bare()
    np.testing.assert_array_equal(plot.data[0]["y"], [1, 5, np.nan, 3, 7, np.nan])
    assert plot.segments("none", [], []).to_plotly().layout.xaxis.visible is False


def test_segments_that_meet_are_joined_and_each_is_drawn_once():
    corners = np.array([(0, 0), (1, 0), (0, 1), (2, 2)])
    edges = [(0, 1), (0, 2), (1, 2), (1, 3)]
    trace = iv.Plot("", x="", y="").segments("", *corners[np.transpose(edges)]).data[0]
    path = np.column_stack([trace["x"], trace["y"]])
    drawn = [pair for pair in np.stack([path[:-1], path[1:]], 1) if np.isfinite(pair).all()]
    assert sorted(sorted(p.tolist()) for p in drawn) == sorted(
        sorted(corners[list(edge)].tolist()) for edge in edges
    )
    assert np.isnan(trace["x"]).sum() == 2


def test_lines_that_differ_only_in_colour_get_their_own_dashes():
    plot = iv.Plot("", x="x", y="y")
    for name in "abc":
        plot.line(name, [0, 1], [0, 1], markers=0)
    plot.line("marked", [0, 1], [0, 1]).line("", [0, 1], [0, 1], markers=0)
    dashes = [trace["line"]["dash"] for trace in plot.data]
    assert dashes == ["solid", "dashdot", "longdash", "solid", "solid"]


def test_a_band_takes_whole_numbers():
    counts = np.array([[1, 2], [3, 4], [5, 9]])
    whole, real = (iv.Plot("", x="x", y="y").band("a", [0, 1], c) for c in (counts, counts * 1.0))
    assert [list(trace["y"]) for trace in whole.data] == [list(trace["y"]) for trace in real.data]
