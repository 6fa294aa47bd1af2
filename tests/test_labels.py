import geopandas
import numpy as np
import pytest
import shapely
from scenes import TRANSFORM, pixel_box, scene_of, write_labels, write_raster, write_shapes

from cropmap import CropmapError
from cropmap.labels.labels import read_labels
from cropmap.labels.options import LabelOptions
from cropmap.labels.samples import draw_samples
from cropmap.tiles.runner import Runner

BOXES = [pixel_box(2, 2, 6, 7), pixel_box(10, 10, 20, 13)]


@pytest.fixture
def scene(stack):
    values = np.ones((1, 40, 40), np.float32)
    values[:, 30:] = np.nan
    return scene_of(stack, values)


def census(scene, source, **options):
    return draw_samples(scene, read_labels(source, scene, LabelOptions(**options)), Runner(), 10_000)[1]


def pixels(scene, source, **options):
    return {count.name: count.pixels for count in census(scene, source, **options).classes}


@pytest.mark.parametrize(("name", "crs"), [("a.gpkg", 3857), ("a.shp", 32632), ("a.geojson", 4326)])
def test_any_format_and_coordinate_system_gives_the_same_pixels(scene, tmp_path, name, crs):
    geopandas.GeoDataFrame({"crop": ["a", "b"]}, geometry=BOXES, crs=32633).to_crs(crs).to_file(tmp_path / name)
    assert pixels(scene, tmp_path / name) == {"a": 20, "b": 30}


def test_a_label_raster_keeps_its_numbers(scene, tmp_path):
    values = np.zeros((40, 40), np.uint16)
    values[2:6, 2:7], values[10:20, 10:13] = 6, 300
    path = write_raster(tmp_path / "labels.tif", values)
    assert pixels(scene, path) == {"6": 20, "300": 30}
    assert [entry.value for entry in read_labels(path, scene).legend] == [6, 300]


def test_classes_count_from_one_where_a_number_cannot_be_a_map_value(scene, tmp_path):
    path = write_labels(tmp_path / "a.gpkg", [*BOXES, pixel_box(22, 22, 24, 24)], [300, 0, 6])
    legend = read_labels(path, scene).legend
    assert [(entry.value, entry.name) for entry in legend] == [(1, "0"), (2, "6"), (3, "300")]


def test_case_and_spaces_do_not_split_a_class_and_empty_ones_are_counted(scene, tmp_path):
    points = [shapely.Point(TRANSFORM @ (col + 0.5, 0.5)) for col in range(6)]
    path = write_labels(tmp_path / "a.gpkg", points, ["Maize", "maize", "maize ", "玉米", " ", None])
    assert pixels(scene, path) == {"maize": 3, "玉米": 1}
    assert "2 labels" in read_labels(path, scene).notes[0]


def test_slivers_and_bow_ties_are_samples(scene, tmp_path):
    bow_tie = shapely.Polygon([TRANSFORM @ xy for xy in [(10, 10), (30, 20), (30, 10), (10, 20)]])
    path = write_labels(tmp_path / "a.gpkg", [pixel_box(1.1, 1.1, 1.3, 1.3), bow_tie], ["sliver", "bow tie"])
    assert pixels(scene, path) == {"sliver": 1, "bow tie": 100}


def test_disputed_pixels_and_unusable_labels_are_counted(scene, tmp_path):
    shapes = [pixel_box(0, 0, 4, 4), pixel_box(2, 2, 6, 6), pixel_box(32, 0, 36, 4), pixel_box(90, 90, 95, 95)]
    found = census(scene, write_labels(tmp_path / "a.gpkg", shapes, "abaa"))
    assert found.disputed_pixels == 4
    assert [(count.pixels, count.dropped_fields) for count in found.classes] == [(12, 2), (12, 0)]


def test_thinned_samples_are_weighted_back_to_the_labelled_area(scene, tmp_path):
    labels = read_labels(write_labels(tmp_path / "a.gpkg", [pixel_box(0, 10, 30, 40), BOXES[0]], "aa"), scene)
    samples, _ = draw_samples(scene, labels, Runner(), 100)
    assert 70 < len(samples) < 130
    assert np.bincount(samples.fields, samples.weights) == pytest.approx([900, 20])


def test_an_ambiguous_class_field_lists_the_candidates(scene, tmp_path):
    path = write_shapes(tmp_path / "a.gpkg", BOXES, kind=["maize", "rye"], owner=["north", "south"])
    with pytest.raises(CropmapError, match=r"kind \(maize and rye\); owner"):
        read_labels(path, scene)
    assert pixels(scene, path, class_field="KIND", where="owner = 'south'") == {"rye": 30}


def test_a_polygon_that_cannot_be_projected_is_dropped_and_counted(scene, tmp_path):
    shapes = [*geopandas.GeoSeries(BOXES, crs=32633).to_crs(4326), shapely.box(15, 95, 16, 96)]
    found = census(scene, write_labels(tmp_path / "a.gpkg", shapes, "aba", crs=4326))
    assert [(count.pixels, count.dropped_fields) for count in found.classes] == [(20, 1), (30, 0)]
