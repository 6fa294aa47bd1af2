import base64
import io
import json
import zipfile
from contextlib import suppress

import geopandas
import numpy as np
import pandas
import pytest
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps
from scenes import (
    CRS,
    DATA,
    TRANSFORM,
    make_farm,
    needs_data,
    pixel_box,
    read_areas,
    scene_of,
    write_labels,
    write_raster,
    write_shapes,
)

import cropmap
from cropmap import CropmapError
from cropmap.labels.envi import read_envi_regions
from cropmap.labels.labels import read_labels
from cropmap.labels.options import LabelOptions
from cropmap.labels.samples import draw_samples
from cropmap.scene.grid import Grid
from cropmap.scene.opening import open_scene
from cropmap.tiles.runner import Runner

GRID = Grid(None, TRANSFORM, 40, 40)
HOLED = shapely.force_3d(pixel_box(2, 2, 12, 12).difference(pixel_box(4, 4, 6, 6)), 80)
FIELDS = geopandas.GeoDataFrame(
    {"class": ["maize", "小麦", "小麦"]},
    geometry=[HOLED, pixel_box(20, 2, 25, 4) | pixel_box(20, 8, 25, 10), pixel_box(30, 30, 32, 33)],
    crs=32633,
)
PIXELS = {"maize": 96, "小麦": 26}


@pytest.fixture
def scene(stack):
    return scene_of(stack, np.ones((1, 40, 40), np.float32))


def pixels(scene, source, **options):
    census = draw_samples(scene, read_labels(source, scene, LabelOptions(**options)), Runner(), 10**6)[1]
    return {count.name: count.pixels for count in census.classes}


@pytest.mark.parametrize("inside", ["", "fields/"])
def test_a_zipped_shapefile(scene, tmp_path, inside):
    FIELDS.to_file(tmp_path / "a.shp")
    with zipfile.ZipFile(tmp_path / "My fields.zip", "w") as archive:
        archive.writestr("__MACOSX/._a.shp", "junk")
        for part in tmp_path.glob("a.*"):
            archive.write(part, inside + part.name)
    assert pixels(scene, tmp_path / "My fields.zip") == PIXELS


@pytest.mark.parametrize("name", ["a.kml", "a.kmz"])
def test_kml_folders_are_all_read_and_can_be_the_classes(scene, tmp_path, name):
    def polygon(shape):
        rings = [
            f"<LinearRing><coordinates>{' '.join(f'{x},{y},0' for x, y, *_ in ring.coords)}</coordinates></LinearRing>"
            for ring in shapely.get_rings(shape)
        ]
        holes = "".join(f"<innerBoundaryIs>{ring}</innerBoundaryIs>" for ring in rings[1:])
        outline = f"<Polygon><outerBoundaryIs>{rings[0]}</outerBoundaryIs>{holes}</Polygon>"
        return f"<Placemark><name>Untitled Polygon</name>{outline}</Placemark>"

    folders = FIELDS.to_crs(4326).explode().groupby("class").geometry
    body = "".join(f"<Folder><name>{crop}</name>{''.join(map(polygon, shapes))}</Folder>" for crop, shapes in folders)
    text = f'<?xml version="1.0" encoding="UTF-8"?><kml xmlns="http://www.opengis.net/kml/2.2"><Document>{body}</Document></kml>'
    (tmp_path / "a.kml").write_text(text, encoding="utf-8")
    with zipfile.ZipFile(tmp_path / "a.kmz", "w") as archive:
        archive.writestr("doc.kml", text)
    assert pixels(scene, tmp_path / name) == PIXELS


def test_a_shapefile_in_gbk_takes_its_encoding(scene, tmp_path):
    FIELDS.to_file(tmp_path / "a.shp", encoding="GBK")
    (tmp_path / "a.cpg").unlink()
    assert pixels(scene, tmp_path / "a.shp", encoding="GBK") == PIXELS


def test_a_lost_prj_and_swapped_axes_show_both_extents(scene, tmp_path):
    FIELDS.to_file(tmp_path / "a.shp")
    (tmp_path / "a.prj").unlink()
    degrees = FIELDS.to_crs(4326)
    degrees.set_geometry(shapely.transform(degrees.geometry.force_2d(), np.fliplr), crs=4326).to_file(
        tmp_path / "b.gpkg"
    )
    for name, extent in (("a.shp", "x 500020 to 500330"), ("b.gpkg", "x 45.15")):
        with pytest.raises(CropmapError, match=f"spans {extent}.* the image spans x 500000 to 500400"):
            read_labels(tmp_path / name, scene)


def test_a_geojson_feature_that_gdal_would_skip_stops_the_run(scene, tmp_path):
    text = FIELDS.to_crs(4326).to_json().replace('"Feature"', '"Featur"', 1)
    (tmp_path / "a.geojson").write_text(text, encoding="utf-8")
    with pytest.raises(CropmapError, match="lists 3 features"):
        read_labels(tmp_path / "a.geojson", scene)


@pytest.mark.parametrize(
    "text",
    [
        "lon,lat,class\n15.00070,45.15298,a\n15.00197,45.15208,b\n",
        "\ufeffSurvey of May\r\n\r\nLongitude;Latitude;Crop\r\n15,00070;45,15298;a\r\n;;\r\n15,00197;45,15208;b\r\n",
        'class, LAT, Lon\na, "45,15298", "15,00070"\n\nb, 45.15208, 15.00197,\n',
        "sep=;\nid;X;Y;class\n1;500055;4999945;a\n2;500155,0;4999845,0;b\n3;;;b\n",
        "x\ty\tclass\n15.00070\t45.15298\ta\n15.00197\t45.15208\tb\n",
    ],
)
def test_tables_of_points_as_spreadsheets_save_them(scene, tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    labels = read_labels(tmp_path / "a.csv", scene)
    assert shapely.get_coordinates(labels.geometries).astype(int).tolist() == [[5, 5], [15, 15]]
    assert [labels.legend[position].name for position in labels.classes] == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"lon,lat,class\n15,0007,45,15298,a\n", "both the decimal mark and the separator"),
        (b"lon,lat,class\n15\xc2\xb0 0',45.15,a\n", "Line 2 .* not a plain number"),
        (b"field,class\n1,a\n", "no row of headings"),
        (b"lon,lat,class\n15.0007,45.15298,Gr\xfcnland\n", "`encoding=`"),
        (b"lon,lat,class,Class\n15.0007,45.15298,a,b\n", "several columns"),
    ],
)
def test_an_ambiguous_table_names_its_cause(scene, tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(CropmapError, match=cause):
        read_labels(tmp_path / "a.csv", scene)


def labelme(path, shapes, width=20, height=20, picture="..\\small.jpg"):
    rows = [dict(zip(("label", "shape_type", "points", "mask"), shape, strict=False)) for shape in shapes]
    path.write_text(json.dumps({"shapes": rows, "imagePath": picture, "imageWidth": width, "imageHeight": height}))
    return path


def test_labelme_shapes_are_scaled_from_a_smaller_copy_and_files_share_a_legend(scene, tmp_path):
    Image.fromarray(np.uint8([[255, 0], [255, 255]])).save(mask := io.BytesIO(), "png")
    first = [
        ("box", "rectangle", [[3, 2], [0, 0]]),
        ("triangle", "polygon", [[5, 0], [9.1, 0], [5, 4.1]]),
        ("dot", "point", [[15.2, 1.2]]),
    ]
    second = [
        ("Box", "rectangle", [[0, 5], [1, 6]]),
        ("disc", "circle", [[10, 10], [13, 14]]),
        ("row", "line", [[0.1, 19.2], [4.9, 19.2]]),
        ("mask", "mask", [[17, 17], [18, 18]], base64.b64encode(mask.getvalue()).decode()),
    ]
    files = [labelme(tmp_path / "a.json", first), labelme(tmp_path / "b.json", second)]
    assert (
        pixels(scene, files)
        == pixels(scene, tmp_path)
        == {"Box": 28, "disc": 316, "dot": 1, "mask": 12, "row": 10, "triangle": 36}
    )
    with pytest.raises(CropmapError, match="another shape"):
        read_labels(labelme(tmp_path / "c.json", first, 30), scene)


def test_labels_in_pixels_stay_in_place_inside_a_boundary(farm, tmp_path):
    shapes = [
        (crop, "rectangle", [[n % 6 * 20, n // 6 * 20], [n % 6 * 20 + 20, n // 6 * 20 + 20]])
        for n, crop in enumerate(farm.crops)
    ]
    boundary = write_labels(tmp_path / "a.gpkg", [pixel_box(40, 20, 120, 120)], "a")
    labels = labelme(tmp_path / "a.json", shapes, 120, 120)
    result = cropmap.train(farm.image, labels=labels, boundary=boundary, method="max-likelihood", out=tmp_path / "run")
    assert result.accuracy.overall_accuracy > 0.99


def regions(system, outer, hole):
    rings = f"<Exterior><LinearRing><Coordinates>{outer}</Coordinates></LinearRing></Exterior>"
    rings += f"<Interior><LinearRing><Coordinates>{hole}</Coordinates></LinearRing></Interior>"
    shape = f"<GeometryDef><CoordSysStr>{system}</CoordSysStr><Polygon>{rings}</Polygon></GeometryDef>"
    both = f'<Region name="Rice" color="0,128,255">{shape}</Region><Region name="Unused"/>'
    return f"<RegionsOfInterest>{both}</RegionsOfInterest>"


def test_envi_regions_in_pixels_or_on_the_map_keep_names_and_colours(scene, tmp_path):
    on_map = (" ".join(map(str, shapely.get_coordinates(ring).ravel())) for ring in shapely.get_rings(HOLED))
    for text in (
        regions("none", "2 2 12 2 12 12 2 12 2 2", "4 4 6 4 6 6 4 6 4 4"),
        regions(FIELDS.crs.to_wkt("WKT1_ESRI"), *on_map),
    ):
        (tmp_path / "a.xml").write_text(text)
        assert pixels(scene, tmp_path / "a.xml") == {"Rice": 96}
        assert read_labels(tmp_path / "a.xml", scene).legend[0].colour == "#0080ff"


def test_an_envi_classification_keeps_its_names_and_colours(scene, tmp_path):
    values = np.zeros((40, 40), np.uint8)
    values[:2], values[10:13] = 1, 2
    values.tofile(tmp_path / "classes")
    (tmp_path / "classes.hdr").write_text(
        "ENVI\nsamples = 40\nlines = 40\nbands = 1\ndata type = 1\ninterleave = bsq\nfile type = ENVI Classification\n"
        "classes = 3\nclass lookup = {0, 0, 0, 255, 0, 0, 0, 0, 255}\nclass names = {Unclassified, Wheat, Rice}\n"
    )
    assert pixels(scene, tmp_path / "classes.hdr") == pixels(scene, tmp_path / "classes") == {"Wheat": 80, "Rice": 120}
    assert [entry.colour for entry in read_labels(tmp_path / "classes", scene).legend] == ["#ff0000", "#0000ff"]


@needs_data
def test_the_real_labelme_and_envi_files():
    folder = DATA / "formats"
    with open_scene(folder / "labelme/primitives.jpg") as scene:
        found = pixels(scene, folder / "labelme/primitives.json")
    assert found["rectangle"] == 100 * 100 + 151 * 102
    assert found["circle"] == pytest.approx(np.pi * (30**2 + 41**2), rel=0.01)
    assert len(found) == 7
    ours, theirs = (
        read_envi_regions(folder / "envi-roi/ROI.xml", GRID),
        geopandas.read_file(folder / "envi-roi/ROI.shp"),
    )
    first, second = (
        shapely.union_all(shapely.make_valid(np.array(shapes))) for shapes in (ours.geometries, theirs.geometry)
    )
    assert (first & second).area / (first | second).area > 0.9
    in_pixels = read_envi_regions(folder / "envi-roi/pixel-coordinates.xml", GRID)
    assert in_pixels.geometries[0].equals(pixel_box(328, 323, 355, 372))


def test_filtering_and_shrinking(scene, tmp_path):
    FIELDS.to_file(tmp_path / "a.gpkg")
    assert pixels(scene, tmp_path / "a.gpkg", where="class = 'maize'", shrink=10) == {"maize": 64 - 16}
    assert pixels(scene, tmp_path / "a.gpkg", shrink=90) == {"maize": 1, "小麦": 2}
    (tmp_path / "a.csv").write_text("x,y,class,year\n500055,4999945,a,2025\n500155,4999845,b,2026\n")
    assert pixels(scene, tmp_path / "a.csv", where="year > 2025") == {"b": 1}


def test_a_legend_merges_renames_colours_and_skips(farm, tmp_path, command):
    labels = write_labels(tmp_path / "a.gpkg", [*farm.fields, pixel_box(0, 0, 9, 9)], [*farm.crops, "unsure"])
    (tmp_path / "legend.csv").write_text("class;name;colour;value\nMaize;crop;gold;40\nwheat;crop;;\nunsure;skip;;\n")
    options = ["--labels", labels, "--legend", tmp_path / "legend.csv", "--method", "forest", "--quick"]
    command("classify", farm.image, *options, "-o", tmp_path / "run")
    assert {name: row["value"] for name, row in read_areas(tmp_path / "run").items()} == {"soil": "1", "crop": "40"}
    assert "#ffd700" in (tmp_path / "run/report.html").read_text(encoding="utf-8")


def test_a_class_that_is_never_mapped_has_area_zero(farm, tmp_path):
    labels = write_labels(tmp_path / "a.gpkg", [*farm.fields, pixel_box(200, 200, 210, 210)], [*farm.crops, "rye"])
    result = cropmap.classify(farm.image, labels=labels, out=tmp_path / "run", method="max-likelihood")
    assert (read_areas(result.folder)["rye"]["pixels"], read_areas(result.folder)["rye"]["hectares"]) == ("0", "0")


def test_thousands_of_classes_are_taken_for_ids(scene, tmp_path):
    labels = write_labels(tmp_path / "a.gpkg", [pixel_box(0, 0, 1, 1)] * 3000, range(3000))
    with pytest.raises(CropmapError, match="probably an id"):
        read_labels(labels, scene)


def test_deep_nesting_and_entity_bombs_are_refused(scene, tmp_path):
    (tmp_path / "a.json").write_text("[" * 100_000)
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    (tmp_path / "a.xml").write_text(
        f'<!DOCTYPE r [<!ENTITY e0 "x">{entities}]><RegionsOfInterest>&e10;</RegionsOfInterest>'
    )
    for name in ("a.json", "a.xml"):
        with pytest.raises(CropmapError, match=name):
            read_labels(tmp_path / name, scene)


NUMBERS = st.integers(-5, 50) | st.floats()
KINDS = st.sampled_from(["polygon", "rectangle", "circle", "line", "linestrip", "point", "mask", None, "star"])
SHAPES = st.tuples(
    st.text(max_size=3) | st.none(),
    KINDS,
    st.lists(st.lists(NUMBERS, min_size=2, max_size=2), max_size=5),
    st.text(max_size=8),
)


@pytest.fixture(scope="module")
def shared_scene(tmp_path_factory):
    with open_scene(write_raster(tmp_path_factory.mktemp("scene") / "a.tif", np.ones((40, 40), np.float32))) as scene:
        yield scene


def gives_pixels_or_our_error(scene, path):
    with suppress(CropmapError):
        assert all(0 <= count <= 1600 for count in pixels(scene, path).values())


@settings(max_examples=150)
@given(st.lists(SHAPES, max_size=2), st.sampled_from([20, 20, 20, 0, None]))
def test_any_labelme_file_is_read_or_refused(shared_scene, tmp_path_factory, shapes, side):
    gives_pixels_or_our_error(shared_scene, labelme(tmp_path_factory.getbasetemp() / "any.json", shapes, side, side))


RINGS = st.lists(NUMBERS.map(str) | st.text(max_size=2), max_size=10).map(" ".join)


@settings(max_examples=150)
@given(
    st.sampled_from(["none", "none", "EPSG:4326", "?"]),
    RINGS,
    RINGS,
    st.sampled_from(["Polygon", "Point", "LineString", "Blob"]),
)
def test_any_envi_file_is_read_or_refused(shared_scene, tmp_path_factory, system, outer, hole, kind):
    (path := tmp_path_factory.getbasetemp() / "any.xml").write_text(
        regions(system, outer, hole).replace("Polygon", kind), "utf-8"
    )
    gives_pixels_or_our_error(shared_scene, path)


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from([",", ";", "\n", '"', "500055", "4999945", "15.0007", "a", "x", "1e99", "\0", " "]), max_size=14
    )
)
def test_any_table_is_read_or_refused(shared_scene, tmp_path_factory, cells):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_text("x,y,class\n" + "".join(cells))
    gives_pixels_or_our_error(shared_scene, path)


def test_a_file_for_each_crop_and_never_an_id_gives_the_classes(scene, tmp_path):
    files = [
        write_shapes(tmp_path / f"{name}.shp", FIELDS.geometry[rows], id=[1, 2][: len(rows)])
        for name, rows in (("maize", [0]), ("rye", [1, 2]))
    ]
    assert pixels(scene, files) == {"maize": 96, "rye": 26}
    with pytest.raises(CropmapError, match="looks like classes"):
        read_labels(files[1], scene)


def test_a_misspelt_field_in_a_filter_is_named(scene, tmp_path):
    FIELDS.to_file(tmp_path / "a.gpkg")
    with pytest.raises(CropmapError, match="no field 'clas'"):
        read_labels(tmp_path / "a.gpkg", scene, LabelOptions(where="\"clas\" <> 'maize'"))


def test_a_csv_files_whole_numbers_and_missing_values_are_read_as_meant(farm, tmp_path):
    written = ["10.0", "10", '"10,0"', "1.5", "NA", "#N/A", "nan", "NULL", "none"]
    rows = [f"{field.centroid.x},{field.centroid.y},{name}" for field, name in zip(farm.fields, written, strict=False)]
    path = tmp_path / "points.csv"
    path.write_text("\n".join(["x,y,class", *rows]))
    found = cropmap.inspect(farm.image, labels=path)
    assert {count.name: count.fields for count in found.classes} == {"10": 3, "1.5": 1, "none": 1}
    assert "Skipped 4 labels in points.csv with no class." in found.notes
    renamed = cropmap.inspect(farm.image, labels=path, legend={"NA": "natural area"})
    assert "natural area" in [count.name for count in renamed.classes]


@pytest.mark.parametrize(("nodata", "names"), [(255, ["0", "1", "2"]), (0, ["1", "2"]), (None, ["1", "2"])])
def test_zero_is_a_class_beside_a_nodata_value_that_no_pixel_has(farm, tmp_path, nodata, names):
    labels = write_raster(tmp_path / "labels.tif", np.uint8([farm.truth - 1]), nodata=nodata)
    assert [count.name for count in cropmap.inspect(farm.image, labels=labels).classes] == names


@pytest.mark.parametrize("orientation", range(1, 9))
def test_labelme_shapes_lie_on_a_photograph_as_it_is_shown(tmp_path, orientation):
    stored = np.full((32, 48, 3), 20, np.uint8)
    stored[:8, 8:24] = 230
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(stored).save(tmp_path / "photo.jpg", exif=exif)
    shown = ImageOps.exif_transpose(Image.open(tmp_path / "photo.jpg"))
    rows, cols = np.nonzero(np.asarray(shown)[..., 0] > 128)
    bright = [("bright", "rectangle", [[int(cols.min()), int(rows.min())], [int(cols.max()) + 1, int(rows.max()) + 1]])]
    with cropmap.open(tmp_path / "photo.jpg") as photograph:
        labels = read_labels(labelme(tmp_path / "a.json", bright, *shown.size, "photo.jpg"), photograph)
        assert labels.geometries[0].bounds == pytest.approx((8, 0, 24, 8))
        if orientation > 1:
            with pytest.raises(CropmapError, match="either way up"):
                read_labels(labelme(tmp_path / "b.json", bright, *shown.size, "copy.png"), photograph)


def test_labelme_shapes_of_another_picture_are_not_laid_on_the_image(farm, tmp_path):
    box = [("box", "rectangle", [[0, 0], [10, 10]])]
    scene = cropmap.open(farm.image)
    ours = labelme(tmp_path / "ours.json", box, 120, 120, "farm.tif")
    theirs = labelme(tmp_path / "theirs.json", box, 120, 120, "neighbour.tif")
    with pytest.raises(CropmapError, match=r"that of theirs\.json is not among the images"):
        read_labels([ours, theirs], scene)
    write_raster(tmp_path / "neighbour.tif", farm.values, transform=TRANSFORM @ Affine.translation(100, 0))
    assert [shape.bounds for shape in read_labels([ours, theirs], scene).geometries] == [
        pytest.approx((0, 0, 10, 10)),
        pytest.approx((100, 0, 110, 10)),
    ]


@pytest.mark.parametrize(
    ("title", "crs", "as_text"),
    [("WKT", 4326, shapely.to_wkt), ("geometry", CRS, shapely.to_wkt), (".geo", 4326, shapely.to_geojson)],
)
def test_a_table_may_hold_whole_shapes(farm, tmp_path, title, crs, as_text):
    scene = cropmap.open(farm.image)
    fields = geopandas.read_file(farm.labels)
    # Longer than the csv module's own limit for a cell.
    fields.loc[0, "geometry"] = fields.geometry[0].segmentize(0.05)
    table = pandas.DataFrame({title: as_text(fields.to_crs(crs).geometry.to_numpy()), "class": fields["class"]})
    table.to_csv(tmp_path / "a.csv", index=False)
    assert pixels(scene, tmp_path / "a.csv") == pixels(scene, farm.labels)
    table.loc[1, title] = table.loc[1, title][:50]
    table.to_csv(tmp_path / "cut.csv", index=False)
    with pytest.raises(CropmapError, match=r"Line 3 of cut\.csv .* not a whole shape"):
        read_labels(tmp_path / "cut.csv", scene)


def test_fields_that_divide_the_labels_alike_raise_no_question(farm):
    scene = cropmap.open(farm.image)
    fields = geopandas.read_file(farm.labels).rename(columns={"class": "Classname"})
    fields.insert(0, "Classvalue", fields["Classname"].map({"maize": 7, "soil": 8, "wheat": 9}))
    fields.insert(0, "Colour", fields["Classname"].map({"maize": "#ffffaa", "soil": "#aabbaa", "wheat": "#ffccaa"}))
    fields.insert(1, "Code", fields["Classname"].str[0])
    assert pixels(scene, fields) == pixels(scene, farm.labels)
    fields.loc[0, "Classvalue"] = 10
    with pytest.raises(CropmapError, match="Several fields"):
        read_labels(fields, scene)


def test_a_local_coordinate_system_serves_unless_the_labels_have_another(tmp_path):
    local = 'LOCAL_CS["Local Coordinates (m)",LOCAL_DATUM["Local Datum",0],UNIT["metre",1]]'
    farm = make_farm(tmp_path, transform=Affine(0.5, 0, -10, 0, -0.5, 10), crs=local)
    fields = geopandas.read_file(farm.labels)
    fields.to_file(tmp_path / "a.shp")
    result = cropmap.classify(farm.image, labels=tmp_path / "a.shp", method="forest", quick=True, out=tmp_path / "run")
    assert farm.agreement(result.map) > 0.9
    assert sum(area.hectares for area in result.areas) == pytest.approx(0.36)
    (tmp_path / "a.csv").write_text("x,y,class\n0.2,0.2,a\n")
    assert pixels(cropmap.open(farm.image), tmp_path / "a.csv") == {"a": 1}
    with pytest.raises(CropmapError, match="local coordinate system"):
        cropmap.inspect(farm.image, labels=fields.set_crs(CRS, allow_override=True))
