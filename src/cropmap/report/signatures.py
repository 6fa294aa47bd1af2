"""What each class looks like: its spectrum, its curves over the season, and the spread of its indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cropmap.mapping.model import Manifest
from cropmap.report import charts
from cropmap.scene import bands as vocabulary

_MOST_CURVES = 18


def signature_content(manifest: Manifest) -> dict[str, Any]:
    signatures, season = manifest.evidence.signatures, manifest.imagery.season
    layers = signatures.bands + signatures.indices
    classes = [entry for entry in manifest.legend if entry.name in signatures.classes]
    # (classes, percentiles, layers)
    values = np.array([signatures.classes[entry.name] for entry in classes])
    unit = "Reflectance" if manifest.imagery.is_reflectance else "Pixel value"

    def chart(shown: Sequence[str], ticks: Sequence[str], x_title: str, y_title: str, width: int) -> charts.Chart:
        own = values[:, :, [layers.index(layer) for layer in shown]].tolist()
        series = [
            charts.Series(c.name, c.colour, rows[2], (rows[1], rows[3])) for c, rows in zip(classes, own, strict=True)
        ]
        return charts.line_chart(ticks, series, x_title, y_title, width=width)

    # Where classes differ most, against their own spread.
    contrast = values[:, 2].std(axis=0) / np.maximum((values[:, 3] - values[:, 1]).mean(axis=0), 1e-9)
    periods = [own.name for own in season.named_periods] if season else vocabulary.periods_of(layers)
    in_period = {own: [n for n, layer in enumerate(layers) if vocabulary.split(layer)[1] == own] for own in periods}
    period = max(
        (own for own in periods if in_period[own]), key=lambda own: contrast[in_period[own]].mean(), default=""
    )
    now = vocabulary.in_period(layers, period)
    bands = {name: layer for name, layer in now.items() if layer in signatures.bands}
    # Elevation or radar on the same axis would flatten the spectrum.
    spectrum = {name: layer for name, layer in bands.items() if vocabulary.wavelength(name)} or bands
    names = sorted(dict.fromkeys(vocabulary.split(layer)[0] for layer in layers), key=lambda name: name in bands)
    over_time = {name: [own for own in periods if f"{name}@{own}" in layers] for name in names}
    return {
        "period": period,
        "spectrum": chart(list(spectrum.values()), list(spectrum), "Band", unit, 760) if len(spectrum) > 1 else None,
        "classes": classes,
        "season": [
            chart([f"{name}@{own}" for own in its], its, "", name + (", dB" if vocabulary.is_radar(name) else ""), 440)
            for name, its in over_time.items()
            if len(its) > 1
        ][:_MOST_CURVES],
        "spreads": [
            box_plots(layer, values[:, :, layers.index(layer)]) for name, layer in now.items() if name not in spectrum
        ][:8],
    }


def box_plots(layer: str, values: np.ndarray) -> dict[str, Any]:
    """Each row's five percentiles as percentages of one shared axis."""
    low, high = values.min(), values.max()
    return {
        "name": layer,
        "low": low,
        "high": high,
        "boxes": (100 * (values - low) / (high - low or 1)).round(1).tolist(),
    }
