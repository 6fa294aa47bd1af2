"""Labels, legends, boundaries and parcels that are Python values and not files."""

import subprocess
import sys

import geopandas
import numpy as np
import pytest
import rioxarray
import shapely
import xarray
from affine import Affine
from scenes import CRS, TRANSFORM, pixel_box, scene_of, write_labels, write_raster

from cropmap import CropmapError
from cropmap.labels.boundary import clipped, read_boundary
from cropmap.labels.labels import read_labels
from cropmap.labels.options import LabelOptions
from cropmap.labels.parcels import read_parcels
from cropmap.labels.tables import read_legend

BOXES = [pixel_box(2, 2, 6, 7), pixel_box(10, 10, 20, 13), pixel_box(22, 22, 24, 24)]
# The first two boxes, as left, top, right and bottom.
BOUNDS = {"6": [2, 2, 7, 6], "30": [10, 10, 13, 20]}


@pytest.fixture
def scene(stack):
    return scene_of(stack, np.ones((1, 30, 40), np.float32))


@pytest.fixture
def values():
    values = np.zeros((30, 40), np.int64)
    values[2:6, 2:7] = 6
    values[10:20, 10:13] = 30
    return values


def names_of(labels):
    return [labels.legend[position].name for position in labels.classes]


def bounds_of(labels):
    return dict(zip(names_of(labels), shapely.bounds(labels.geometries).round(6).tolist(), strict=True))


def table_of(classes, **keywords):
    return geopandas.GeoDataFrame({"class": classes}, geometry=BOXES, crs=CRS, **keywords)


@pytest.mark.parametrize(
    "convert",
    [
        lambda values: values,
        lambda values: values.astype(np.uint8)[None],
        lambda values: values[..., None],
        lambda values: [values],
        lambda values: np.where(values > 0, values, np.nan),
        lambda values: np.where(np.arange(40) < 30, values, np.nan),
        lambda values: np.ma.masked_equal(np.where(np.arange(40) < 30, values, 99), 99),
        lambda values: xarray.DataArray(values),
        lambda values: xarray.DataArray(values.T, dims=("x", "y")),
        lambda values: xarray.DataArray(values, coords={"y": np.arange(30), "x": np.arange(40)}),
    ],
)
def test_an_array_of_the_scenes_shape_is_labels(scene, values, convert):
    labels = read_labels(convert(values), scene)
    assert bounds_of(labels) == BOUNDS
    assert [map_class.value for map_class in labels.legend] == [6, 30]
    assert labels.grid == scene.grid


def test_a_georeferenced_array_may_lie_on_any_grid(scene, values, tmp_path):
    finer = np.kron(values[1:, 2:], np.ones((2, 2))).astype(np.uint8)
    path = write_raster(tmp_path / "a.tif", finer, transform=TRANSFORM @ Affine.translation(2, 1) @ Affine.scale(0.5))
    with rioxarray.open_rasterio(path) as array:
        upside_down = array.isel(y=slice(None, None, -1))
        without_crs = xarray.DataArray(finer, coords={"y": array.y.to_numpy(), "x": array.x.to_numpy()})
        for source in (array, array.squeeze(), upside_down, array.transpose("x", "y", "band"), without_crs):
            assert bounds_of(read_labels(source, scene)) == BOUNDS
        in_degrees = read_labels(array.rio.write_nodata(0).rio.reproject(4326), scene)
    for name, bounds in bounds_of(in_degrees).items():
        assert bounds == pytest.approx(BOUNDS[name], abs=0.6)


@pytest.mark.parametrize("masked", [False, True])
def test_zero_is_a_class_in_an_array_that_declares_another_nodata(scene, values, tmp_path, masked):
    stored = np.select([values == 0, values == 6], [255, 0], values).astype(np.uint8)
    with rioxarray.open_rasterio(write_raster(tmp_path / "a.tif", stored, nodata=255), masked=masked) as array:
        array.attrs["CLASS_30"] = "rye"
        assert bounds_of(read_labels(array, scene)) == {"0": BOUNDS["6"], "rye": BOUNDS["30"]}


def test_an_array_covers_the_whole_image_where_the_scene_is_cut(scene, values):
    labels = read_labels(values, clipped(scene, pixel_box(1, 2, 25, 25)))
    assert bounds_of(labels) == {"6": [0, 1, 5, 5], "30": [8, 9, 11, 19]}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.ones((40, 30), int), r"\(40, 30\).*\(30, 40\)"),
        (xarray.DataArray(np.ones((3, 30, 40), int)), r"\(3, 30, 40\).*\(30, 40\)"),
        (np.zeros((30, 40), int), "0 means unlabelled"),
        (np.full((30, 40), 0.5), "looks like an image"),
        (np.full((30, 40), 2**40), "looks like an image"),
        (np.full((30, 40), "rye"), "whole class numbers"),
        (xarray.Dataset(), "not a Dataset"),
        ({"rye": 1}, "not dict"),
    ],
)
def test_a_bad_array_names_its_fault(scene, source, cause):
    with pytest.raises(CropmapError, match=cause):
        read_labels(source, scene)


def test_a_dictionary_renames_merges_colours_and_skips(scene):
    legend = {"CORN": "maize", np.int64(3): ("maize", "#FFD700"), "junk": None, "oats": "cereal"}
    labels = read_labels(table_of(["Corn", 3, "junk"]), scene, LabelOptions(legend=legend))
    assert names_of(labels) == ["maize", "maize"]
    assert labels.legend[0].colour == "#ffd700"
    assert labels.notes == (
        "Skipped 1 label in the GeoDataFrame by the legend.",
        "The legend names oats, which no label has.",
    )


@pytest.mark.parametrize(
    ("legend", "cause"),
    [
        ({"a": ("b", "no colour")}, "unknown color"),
        ({"a": ("b", "red", 3)}, "give a new name"),
        ({"a": ""}, "give a new name"),
        ({("a", "b"): "c"}, "a text or a number"),
        ({"a": "b", "A": "c"}, "says otherwise about 'A'"),
        (["a"], "not list"),
    ],
)
def test_a_bad_legend_names_its_fault(legend, cause):
    with pytest.raises(CropmapError, match=f"`legend=`.*{cause}"):
        read_legend(legend, None)


def test_ids_are_the_index_and_follow_their_labels(scene):
    table = table_of(["a", None, "b"], index=["north", "middle", "south"])
    assert read_labels(table, scene).ids.tolist() == ["north", "south"]
    assert read_labels(table[::-1], scene).ids.tolist() == ["south", "north"]


def test_the_parts_of_a_dissolved_class_share_an_id(scene):
    labels = read_labels(table_of(["a", "b", "a"]).dissolve("class"), scene)
    assert labels.ids.tolist() == names_of(labels) == ["b", "a", "a"]


def test_ids_in_a_file_survive_a_filter(scene, tmp_path):
    write_labels(tmp_path / "a.gpkg", BOXES, "aba", fid=[7, 20, 31])
    (tmp_path / "a.csv").write_text("x,y,class\n500055,4999945,a\n500155,4999845,b\n500255,4999845,a\n")
    options = LabelOptions(where="class = 'a'")
    assert read_labels(tmp_path / "a.gpkg", scene, options).ids.tolist() == [7, 31]
    assert read_labels(tmp_path / "a.csv", scene, options).ids.tolist() == [0, 2]


def test_every_kind_of_boundary_cuts_the_same_window(scene, tmp_path):
    series = geopandas.GeoSeries(BOXES[:2], crs=CRS)
    file = write_labels(tmp_path / "a.gpkg", BOXES[:2], "ab")
    for boundary in (shapely.MultiPolygon(BOXES[:2]), series, series.to_crs(4326), series.to_frame("geometry"), file):
        cut = clipped(scene, boundary)
        assert (cut.grid.transform.c, cut.grid.transform.f, cut.grid.window.shape) == (500_020, 4_999_980, (18, 11))
        assert np.isfinite(cut.read(cut.grid.window)).sum() == 20 + 30


def test_a_shapely_boundary_is_in_degrees_unless_told_otherwise():
    assert read_boundary(shapely.box(15, 45, 16, 46)).crs == "EPSG:4326"
    assert read_boundary(BOXES[0], crs=CRS).crs == CRS


@pytest.mark.parametrize(
    ("boundary", "cause"),
    [
        (shapely.Point(500_050, 4_999_950), "only points or lines"),
        (shapely.Polygon(), "is empty"),
        (shapely.box(15, 45, 16, 46), "lie on the image"),
        ((0, 0, 1, 1), "not tuple"),
    ],
)
def test_a_bad_boundary_names_its_fault(scene, boundary, cause):
    with pytest.raises(CropmapError, match=cause):
        clipped(scene, boundary)


def test_parcels_in_a_file_of_several_layers(scene, tmp_path):
    for layer in ("2025", "2026"):
        table_of(list("abc")).to_file(tmp_path / "a.gpkg", layer=layer)
    with pytest.raises(CropmapError, match="`parcel_layer=`"):
        read_parcels(tmp_path / "a.gpkg", scene.grid)
    _, parcels = read_parcels(tmp_path / "a.gpkg", scene.grid, layer="2026").pixels(scene.grid.window)
    assert np.bincount(parcels).tolist() == [20, 30, 4]


def test_importing_the_readers_loads_no_heavy_library():
    modules = "labels.labels labels.boundary objects.feature_set objects.segmenter objects.zones tiles.vector_writer"
    imports = "; ".join(f"import cropmap.{module}" for module in modules.split())
    script = f"import sys; {imports}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    kernels = {f"cropmap.objects.{module}" for module in ("merging", "geometry", "texture")}
    assert not set(loaded) & {"pyogrio", "pandas", "xarray", "sklearn", *kernels}
