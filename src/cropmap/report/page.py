"""Fills the report's template."""

import datetime
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from cropmap.errors import listing
from cropmap.mapping.areas import ClassArea
from cropmap.mapping.assessing import Assessment
from cropmap.mapping.class_map import ClassMap
from cropmap.mapping.model import Manifest, Objects
from cropmap.mapping.stages import Mapped
from cropmap.objects.feature_set import GROUPS, ObjectFeatures
from cropmap.objects.hierarchy import Segments
from cropmap.report import charts, pictures, wording
from cropmap.report.objects import objects_content
from cropmap.report.signatures import signature_content
from cropmap.scene.scene import Scene
from cropmap.validation.curves import Curve
from cropmap.version import __version__

_MOST_IMPORTANCES = 20
_PLAIN = "#5b8a72"
_GROUP_COLOURS = dict(zip(GROUPS, ("#3b7dd8", "#35a853", "#e98a2b", "#9460c4"), strict=True))


@dataclass(frozen=True)
class MapSection:
    scene: Scene
    mapped: Mapped
    notes: Sequence[str]
    trained_here: bool


def render(path: Path, template: str, **content: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cropmap.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=wording.percent, hectares=wording.hectares, listing=listing)
    environment.globals.update(layout=charts, version=__version__, today=datetime.date.today().isoformat())
    path.write_text(environment.get_template(template).render(**content), encoding="utf-8")


def write_report(
    path: Path, manifest: Manifest, objects: dict[str, Any] | None, section: MapSection | None = None
) -> None:
    evidence = manifest.evidence
    render(
        path,
        "report.html",
        manifest=manifest,
        accuracy=evidence.accuracy,
        colours={entry.name: entry.colour for entry in manifest.legend},
        map=_map_content(section, manifest) if section else None,
        files=[raster.name for raster in section.scene.rasters] if section else manifest.imagery.files,
        credits=section.scene.credits if section else [],
        elsewhere=section and not section.trained_here,
        notes=section.notes if section else evidence.notes,
        signatures=signature_content(manifest),
        objects=objects,
        nested=False,
        tuning=tuning_content(evidence.tuning),
        importance=_importance_content(manifest),
    )


def tuning_content(curves: Sequence[Curve]) -> list[tuple[charts.Chart, str]]:
    return [(charts.curve_chart(curve), curve.caption) for curve in curves if len(curve.x) > 1]


def write_assessment_report(path: Path, mapped: ClassMap, assessment: Assessment, areas: Sequence[ClassArea]) -> None:
    render(
        path,
        "assessment.html",
        files=[mapped.name],
        credits=[],
        accuracy=assessment.accuracy,
        colours={entry.name: entry.colour for entry in mapped.legend},
        areas=areas,
        total=mapped.sizes.sum(),
        georeferenced=bool(mapped.scene.grid.crs),
        notes=assessment.notes,
    )


def write_segment_report(
    path: Path,
    scene: Scene,
    objects: Objects,
    levels: Sequence[Segments],
    written: Sequence[Segments],
    notes: Sequence[str],
) -> None:
    render(
        path,
        "segments.html",
        files=[raster.name for raster in scene.rasters],
        credits=scene.credits,
        grid=wording.describe_grid(scene.grid),
        segmenter=objects.segmenter,
        objects=objects_content(scene, objects, levels),
        nested=len(written) > 1,
        written=written,
        notes=notes,
    )


def _importance_content(manifest: Manifest) -> dict[str, Any] | None:
    evidence = manifest.evidence
    unit = 100 if evidence.importance_measure == "held-out probability" else 1
    values = {name: unit * value for name, value in evidence.importance.items()}
    top = sorted(values, key=lambda name: -values[name])[:_MOST_IMPORTANCES]
    if not top or values[top[0]] <= 0:
        return None
    features = manifest.members[0].features
    group_of = features.groups if isinstance(features, ObjectFeatures) and len(manifest.members) == 1 else {}
    groups = []
    for group, colour in _GROUP_COLOURS.items():
        if own := [name for name in values if group_of.get(name) == group]:
            groups.append(
                (group, colour, len(own), len(set(own) & set(top)), statistics.fmean(map(values.__getitem__, own)))
            )
    return {"groups": groups, "top": [(n, _GROUP_COLOURS.get(group_of.get(n, ""), _PLAIN), values[n]) for n in top]}


def _map_content(section: MapSection, manifest: Manifest) -> dict[str, Any]:
    grid, preview, areas = section.scene.grid, section.mapped.preview, section.mapped.areas
    across, down = grid.pixel_size or (1.0, 1.0)
    sizes = [area.size for area in areas]
    return {
        "imagery": pictures.imagery_picture(preview),
        "classes": pictures.map_picture(preview, manifest.legend),
        "confidence": pictures.confidence_picture(preview),
        "confidence_colours": pictures.CONFIDENCE_COLOURS,
        "familiar": pictures.familiar_picture(preview),
        "unfamiliar_colour": pictures.UNFAMILIAR_COLOUR,
        "unfamiliar_share": section.mapped.unfamiliar_share,
        "shown_bands": preview.bands,
        "step": preview.step,
        "width": preview.values.shape[1],
        "height": preview.values.shape[0] * down / across,
        "metres_per_pixel": across * preview.step if grid.pixel_size else 0,
        "grid": wording.describe_grid(grid),
        "georeferenced": bool(grid.crs),
        "areas": sorted(zip((area.name for area in areas), sizes, strict=True), key=lambda entry: -entry[1]),
        "total": sum(sizes),
    }
