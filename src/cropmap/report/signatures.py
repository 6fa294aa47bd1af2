"""What each class looks like: its spectrum, its curves over the season, and the spread of its indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.model.evidence import Signatures
from cropmap.model.model import Model
from cropmap.report import charts
from cropmap.scene import bands as vocabulary

_MOST_CURVES = 18
_MOST_SPREADS = 8
# Positions among the signatures' percentiles.
_LOWER_QUARTILE = 1
_MEDIAN = 2
_UPPER_QUARTILE = 3


def signature_content(model: Model, signatures: Signatures) -> dict[str, Any]:
    layers = signatures.bands + signatures.indices
    classes = [map_class for map_class in model.legend if map_class.name in signatures.classes]
    # (classes, percentiles, layers)
    values = np.array([signatures.classes[map_class.name] for map_class in classes])

    def chart(shown: Sequence[str], ticks: Sequence[str], x_title: str, y_title: str, width: int) -> charts.Chart:
        series = []
        for map_class, percentiles in zip(classes, values, strict=True):
            rows = percentiles[:, [layers.index(layer) for layer in shown]].tolist()
            quartiles = rows[_LOWER_QUARTILE], rows[_UPPER_QUARTILE]
            series.append(charts.Series(map_class.name, map_class.colour, rows[_MEDIAN], quartiles))
        return charts.line_chart(ticks, series, x_title, y_title, width=width)

    season = model.imagery.season
    periods = [period.name for period in season.named_periods] if season else vocabulary.periods_of(layers)
    shown_period = _most_telling_period(periods, layers, values)
    layer_of_name = vocabulary.in_period(layers, shown_period)
    bands = {name: layer for name, layer in layer_of_name.items() if layer in signatures.bands}
    # Elevation or radar on the same axis would flatten the spectrum.
    spectrum = {name: layer for name, layer in bands.items() if vocabulary.wavelength(name)} or bands
    spectrum_chart = None
    if len(spectrum) > 1:
        unit = "Reflectance" if model.imagery.is_reflectance else "Pixel value"
        spectrum_chart = chart(list(spectrum.values()), list(spectrum), "Band", unit, charts.FULL_WIDTH)

    names = dict.fromkeys(vocabulary.split(layer)[0] for layer in layers)
    indices_first = sorted(names, key=lambda name: name in bands)
    season_charts = []
    for name in indices_first:
        present = [period for period in periods if f"{name}@{period}" in layers]
        if len(present) > 1:
            title = f"{name}, dB" if vocabulary.is_radar(name) else name
            season_charts.append(
                chart([f"{name}@{period}" for period in present], present, "", title, charts.HALF_WIDTH)
            )

    other_layers = [layer for name, layer in layer_of_name.items() if name not in spectrum]
    return {
        "period": shown_period,
        "spectrum": spectrum_chart,
        "classes": classes,
        "season": season_charts[:_MOST_CURVES],
        "spreads": [box_plots(layer, values[:, :, layers.index(layer)]) for layer in other_layers[:_MOST_SPREADS]],
    }


def box_plots(layer: str, values: Array) -> dict[str, Any]:
    """Each row's five percentiles as percentages of one shared axis."""
    low, high = values.min(), values.max()
    boxes = 100 * (values - low) / (high - low or 1)
    return {"name": layer, "low": low, "high": high, "boxes": boxes.round(1).tolist()}


def _most_telling_period(periods: Sequence[str], layers: Sequence[str], values: Array) -> str:
    """Where the classes differ most, against their own spread."""
    spreads = (values[:, _UPPER_QUARTILE] - values[:, _LOWER_QUARTILE]).mean(axis=0)
    contrasts = values[:, _MEDIAN].std(axis=0) / np.maximum(spreads, 1e-9)
    period_of_layer = np.array([vocabulary.split(layer)[1] for layer in layers])
    present = [period for period in periods if period in period_of_layer]
    return max(present, key=lambda period: contrasts[period_of_layer == period].mean(), default="")
