"""ECharts options. Colours are names of CSS variables, which `static/charts.js` looks up for the theme."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedsentry.report.history import Numbers

Chart = dict[str, Any]
MOST_LINES = 7
# A higher chart would leave a hole beside it.
TALL = 560
_MOST_POINTS, _MOST_COLUMNS = 200, 50
_DASHES = ("solid", [7, 3], [2, 2])
_SYMBOLS = ("circle", "rect", "triangle", "diamond")
_VIRIDIS = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"]
_BLUES = ["--low", "--middle", "--high"]


def lines(
    rounds: Sequence[int],
    curves: Mapping[str, Numbers],
    unit: str,
    spreads: Mapping[str, tuple[Numbers, Numbers]] | None = None,
    accepted_below: float | None = None,
) -> Chart:
    """A spread is shaded in the colour of the curve of its name, or in grey if there is none."""
    x = [last for _, last in _spans(rounds, _MOST_POINTS)]

    def points(values: Numbers) -> list[tuple[int, float | None]]:
        return list(zip(x, _plain(_means(values, _MOST_POINTS)), strict=True))

    series, legend = [], []
    colours = {name: f"--series-{n % MOST_LINES + 1}" for n, name in enumerate(curves)}
    for n, (name, values) in enumerate(curves.items()):
        legend.append({"name": name})
        series.append(
            {
                "type": "line",
                "name": name,
                "data": points(values),
                "color": colours[name],
                "lineStyle": {"width": 2, "type": _DASHES[n % len(_DASHES)]},
                "symbol": _SYMBOLS[n % len(_SYMBOLS)],
                "symbolSize": 6,
                # A value between two gaps has no line, and would not be seen without its symbol.
                "showSymbol": len(x) <= 20 or bool(np.isnan(values).any() and len(x) <= 100),
            }
        )
    for name, (low, high) in (spreads or {}).items():
        edge = {"type": "line", "stack": name, "stackStrategy": "all", "symbol": "none", "z": 1}
        edge |= {"lineStyle": {"width": 0}, "tooltip": {"show": False}, "color": colours.get(name, "--grey")}
        shade = {"data": points(high - low), "areaStyle": {"opacity": 0.18 if name in curves else 0.45}}
        if name not in curves:
            shade["name"] = name
            legend.append({"name": name, "icon": "rect"})
        series += [edge | {"data": points(low)}, edge | shade]
    y_axis = {"type": "value", "scale": True, **_named(unit)}
    if accepted_below is not None:
        name = f"accepted band (up to {accepted_below:.2f})"
        legend.append({"name": name, "icon": "rect"})
        series.append(
            {
                "type": "line",
                "name": name,
                "data": [(each, round(accepted_below, 2)) for each in (rounds[0], max(rounds[-1], 2))],
                "color": "--band",
                "symbol": "none",
                "z": 0,
                "lineStyle": {"width": 1, "type": "dashed", "color": "--good"},
                "areaStyle": {"origin": "start", "opacity": 1},
                "tooltip": {"show": False},
            }
        )
    x_axis = {"type": "value", "min": rounds[0], "max": max(rounds[-1], 2), "minInterval": 1}
    option = {
        "xAxis": x_axis | _named("round") | {"splitLine": {"show": False}, "axisLine": {"onZero": False}},
        "yAxis": y_axis,
        "legend": {"data": legend},
        "tooltip": {
            "trigger": "axis",
            "axisPointer": {"label": {"formatter": "round {value}", "precision": 0}},
        },
        "series": series,
    }
    return {"option": option, "height": 280}


def scores(
    rounds: Sequence[int],
    curves: Mapping[str, Numbers],
    unit: str,
    spreads: Mapping[str, tuple[Numbers, Numbers]] | None = None,
) -> Chart:
    """Lines of scores. Their axis stays within 0 and 1, and does not magnify a difference that is none."""
    values = np.concatenate([*curves.values(), *(edge for both in (spreads or {}).values() for edge in both)])
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    step = next(each for each in (0.01, 0.02, 0.05, 0.1, 0.2) if high - low <= 5 * each)
    top = min(max(np.ceil(high / step), 4), round(1 / step))
    bottom = min(np.floor(low / step), top - 4)
    chart = lines(rounds, curves, unit, spreads)
    chart["option"]["yAxis"] |= {
        "min": round(bottom * step, 2),
        "max": round(top * step, 2),
        "interval": step,
    }
    return chart


def scores_by_round(rounds: Sequence[int], names: Sequence[str], values: Numbers, unit: str) -> Chart:
    """Scores from 0 to 1: a line for each name while they can be told apart, and beyond that a row of
    colours.
    """
    if len(names) <= MOST_LINES:
        return scores(rounds, dict(zip(names, values, strict=True)), unit)
    means = _means(values, _MOST_COLUMNS)
    scale = _scale(unit, min(np.floor(np.nanmin(means) * 10) / 10, 0.9), 1, _VIRIDIS)
    return _heatmap(_span_names(rounds), names, _cells(means), scale, "round")


def amounts_by_round(rounds: Sequence[int], sites: Sequence[str], values: Numbers, unit: str) -> Chart:
    """A line for each site while they can be told apart, and beyond that their mean and range."""
    if len(sites) <= MOST_LINES:
        chart = lines(rounds, dict(zip(sites, values, strict=True)), unit)
    else:
        spread = {f"range of {len(sites):,} sites": (np.fmin.reduce(values), np.fmax.reduce(values))}
        chart = lines(rounds, {"mean": _means(values.T, 1)[:, 0]}, unit, spread)
    chart["option"]["yAxis"]["scale"] = False
    return chart


def outcomes(rounds: Sequence[int], names: Sequence[str], codes: Numbers, kinds: Sequence[str]) -> Chart:
    """`codes` index `kinds`. A column of several rounds shows the commonest, and of equals the later kind."""
    shares = np.array([_means((codes == n) * 1.0, _MOST_COLUMNS) for n in range(len(kinds))])
    commonest = np.where(shares.any(axis=0), len(kinds) - 1 - shares[::-1].argmax(axis=0), np.nan)
    pieces = [
        {"value": n, "label": kind, "color": f"--{kind}"}
        for n, kind in enumerate(kinds)
        if (commonest == n).any()
    ]
    # The legend, unlike a scale's own key, wraps on a narrow screen.
    scale = {"type": "piecewise", "pieces": pieces, "show": False, "dimension": 2, "seriesIndex": 0}
    chart = _heatmap(_span_names(rounds), names, _cells(commonest), scale, "round")
    chart["option"]["series"] += [
        {"type": "scatter", "name": each["label"], "color": each["color"], "itemStyle": {"opacity": 1}}
        for each in pieces
    ]
    chart["option"]["legend"] = {"data": [{"name": each["label"], "icon": "rect"} for each in pieces]}
    return chart


def matrix(
    columns: Sequence[str],
    rows: Sequence[str],
    counts: Numbers,
    axes: tuple[str, str],
    show_counts: bool = True,
) -> Chart:
    """Shaded by each cell's share of its row, and labelled with that share in per cent."""
    totals = counts.sum(axis=1, keepdims=True)
    shares = np.divide(counts, totals, out=np.zeros(counts.shape), where=totals > 0) * 100
    cells: list[list[Any]] = [
        [x, y, round(share, 1), f"{share:.0f}" if share > 0.5 else "·", f"{share:.1f}%"]
        for y, row in enumerate(shares.tolist())
        for x, share in enumerate(row)
        if share > 0
    ]
    if show_counts:
        for cell in cells:
            cell[4] += f", {counts[cell[1], cell[0]]:,.0f} of {totals[cell[1], 0]:,.0f} rows"
    row_height = 44 if len(rows) <= 4 else 28 if len(rows) <= 10 else 20 if len(rows) <= 40 else 14
    chart = _heatmap(columns, rows, cells, _scale("% of the row", 0, 100, _BLUES), axes[0], row_height)
    option, slanted = chart["option"], len(columns) > 3
    option["series"][0]["label"] = {
        "show": True,
        "formatter": "{@[3]}",
        "fontSize": 11 if len(rows) <= 40 else 9,
    }
    option["xAxis"]["axisLabel"] = {
        "interval": 0,
        "rotate": 50 * slanted,
        "width": 190 if slanted else 70,
        "overflow": "truncate",
    }
    option["yAxis"] |= _named(axes[1])
    chart["height"] += slanted * min(6 * max(map(len, columns)), 140)
    return chart | {"least_width": min(60 + 7 * max(map(len, rows)), 220) + 22 * len(columns)}


def bars(values: Mapping[str, float], unit: str) -> Chart:
    """Values below zero have another colour."""
    data = [
        {"value": float(f"{value:.3g}"), "itemStyle": {"color": "--series-2" if value < 0 else "--series-1"}}
        for value in values.values()
    ]
    option = {
        "xAxis": {"type": "value", "splitNumber": 4, **_named(unit)},
        "yAxis": _rows(list(values)),
        "tooltip": {"trigger": "axis", "axisPointer": {"type": "shadow"}},
        "series": [{"type": "bar", "name": unit, "data": data, "barMaxWidth": 18}],
    }
    return {"option": option, "height": 70 + len(values) * _row_height(len(values))}


def _heatmap(
    columns: Sequence[str],
    rows: Sequence[str],
    cells: list[list[Any]],
    scale: Chart,
    across: str,
    row_height: int = 0,
) -> Chart:
    hidden = {"axisTick": {"show": False}, "axisLine": {"show": False, "onZero": False}}
    # The foot of a tall chart is out of sight.
    side = {"position": "top" if len(rows) > 40 else "bottom"}
    option = {
        "xAxis": {"type": "category", "data": list(columns), **hidden, **side, **_named(across)},
        "yAxis": _rows(rows) | hidden,
        "visualMap": scale,
        "tooltip": {"trigger": "item"},
        "series": [
            {
                "type": "heatmap",
                "data": cells,
                "progressive": 0,
                "itemStyle": {"borderColor": "--card", "borderWidth": 0.5},
            }
        ],
    }
    return {"option": option, "height": 60 + len(rows) * (row_height or _row_height(len(rows)))}


def _row_height(rows: int) -> int:
    return min(max(250 // rows, 17), 30) if rows <= 40 else 12


def _rows(names: Sequence[str]) -> Chart:
    labels = {"interval": 0, "overflow": "truncate", "fontSize": 12 if len(names) <= 40 else 10}
    return {
        "type": "category",
        "data": list(names),
        "inverse": True,
        "axisLabel": labels,
        "axisTick": {"show": False},
    }


def _named(name: str) -> Chart:
    return {"name": name, "nameLocation": "middle", "nameGap": 26, "nameMoveOverlap": True}


def _scale(unit: str, low: float, high: float, colours: list[str]) -> Chart:
    return {
        "type": "continuous",
        "dimension": 2,
        "min": low,
        "max": high,
        "inRange": {"color": colours},
        "text": [f"{high:g}", f"{unit}   {low:g}"],
        "orient": "horizontal",
        "itemWidth": 10,
        "itemHeight": 100,
        "hoverLink": False,
    }


def _step(count: int, most: int) -> int:
    return max(-(-count // most), 1)


def _spans(rounds: Sequence[int], most: int) -> list[tuple[int, int]]:
    step = _step(len(rounds), most)
    return [(rounds[n], rounds[min(n + step, len(rounds)) - 1]) for n in range(0, len(rounds), step)]


def _span_names(rounds: Sequence[int]) -> list[str]:
    return [f"{first}–{last}" if last > first else str(last) for first, last in _spans(rounds, _MOST_COLUMNS)]


def _means(values: Numbers, most: int) -> Numbers:
    """Over each of `_spans`, along the last axis."""
    starts, given = np.arange(0, values.shape[-1], _step(values.shape[-1], most)), np.isfinite(values)
    sums, counts = (
        np.add.reduceat(each, starts, axis=-1) for each in (np.where(given, values, 0), given * 1)
    )
    means: Numbers = np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
    return means


def _plain(values: Numbers) -> list[float | None]:
    """JSON has no NaN."""
    return [None if each != each else each for each in values.round(4).tolist()]


def _cells(values: Numbers) -> list[list[Any]]:
    return [
        [x, y, each] for y, row in enumerate(values) for x, each in enumerate(_plain(row)) if each is not None
    ]
