"""The report of a model, with or without a map, and that of `assess`."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cropmap.assessment.assessing import Assessment
from cropmap.assessment.class_map import ClassMap
from cropmap.model.evidence import Evidence
from cropmap.model.model import Model
from cropmap.objects.feature_set import GROUPS, ObjectFeatures
from cropmap.outputs.rasters import WrittenMap
from cropmap.report import charts, pictures
from cropmap.report.rendering import colours_by_name, render
from cropmap.report.signatures import signature_content
from cropmap.scene.display import describe_grid
from cropmap.scene.scene import Scene

_MOST_IMPORTANCES = 20
_PLAIN_COLOUR = "#5b8a72"
_GROUP_COLOURS = dict(zip(GROUPS, ("#3b7dd8", "#35a853", "#e98a2b", "#9460c4"), strict=True))


def write_report(
    path: Path,
    model: Model,
    evidence: Evidence,
    scene: Scene,
    *,
    notes: Sequence[str],
    objects: dict[str, Any] | None,
    written: WrittenMap | None = None,
    trained_here: bool = True,
) -> None:
    """`objects` is from `objects_content`."""
    render(
        path,
        "report.html",
        model=model,
        evidence=evidence,
        accuracy=evidence.accuracy,
        colours=colours_by_name(model.legend),
        map=_map_content(written, scene, model) if written else None,
        files=[raster.name for raster in scene.rasters],
        credits=scene.credits,
        elsewhere=not trained_here,
        notes=notes,
        signatures=signature_content(model, evidence.signatures),
        objects=objects,
        nested=False,
        tuning=charts.captioned_charts(evidence.tuning),
        importance=_importance_content(model, evidence),
    )


def write_assessment_report(path: Path, mapped: ClassMap, assessment: Assessment) -> None:
    render(
        path,
        "assessment.html",
        files=[mapped.name],
        credits=[],
        accuracy=assessment.accuracy,
        colours=colours_by_name(mapped.legend),
        areas=assessment.areas,
        total=mapped.sizes.sum(),
        georeferenced=bool(mapped.scene.grid.crs),
        notes=assessment.notes,
    )


def _importance_content(model: Model, evidence: Evidence) -> dict[str, Any] | None:
    factor = 100 if evidence.importance_measure == "held-out probability" else 1
    values = {name: factor * value for name, value in evidence.importance.items()}
    top = sorted(values, key=lambda name: -values[name])[:_MOST_IMPORTANCES]
    if not top or values[top[0]] <= 0:
        return None
    first, *others = model.blend.members
    group_of = first.features.groups if isinstance(first.features, ObjectFeatures) and not others else {}
    groups = []
    for group, colour in _GROUP_COLOURS.items():
        names = [name for name in values if group_of.get(name) == group]
        if names:
            mean = statistics.fmean(values[name] for name in names)
            groups.append((group, colour, len(names), len(set(names) & set(top)), mean))
    colour_of = {name: _GROUP_COLOURS[group] for name, group in group_of.items()}
    return {"groups": groups, "top": [(name, colour_of.get(name, _PLAIN_COLOUR), values[name]) for name in top]}


def _map_content(written: WrittenMap, scene: Scene, model: Model) -> dict[str, Any]:
    grid = scene.grid
    preview = written.preview
    across, down = grid.pixel_size or (1.0, 1.0)
    largest_first = sorted(written.areas, key=lambda area: -area.size)
    return {
        "imagery": pictures.imagery_picture(preview),
        "classes": pictures.map_picture(preview.values, model.legend),
        "confidence": pictures.confidence_picture(preview),
        "confidence_colours": pictures.CONFIDENCE_COLOURS,
        "familiar": pictures.familiar_picture(preview),
        "unfamiliar_colour": pictures.UNFAMILIAR_COLOUR,
        "unfamiliar_share": written.unfamiliar_share,
        "shown_bands": preview.bands,
        "step": preview.step,
        "width": preview.values.shape[1],
        "height": preview.values.shape[0] * down / across,
        "metres_per_pixel": across * preview.step if grid.pixel_size else 0,
        "grid": describe_grid(grid),
        "georeferenced": bool(grid.crs),
        "areas": [(area.name, area.size) for area in largest_first],
        "total": sum(area.size for area in written.areas),
    }
