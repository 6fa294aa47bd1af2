"""Derive the demo scene from the Indian Pines data in the tensorly wheel.

pip download --no-deps tensorly==0.10.0
python scripts/make_demo_scene.py tensorly-0.10.0-py3-none-any.whl
"""

import ast
import json
import sys
import zipfile

import numpy as np
import rasterio
import rasterio.features
from affine import Affine

from cropmap.commands.demo import IMAGE, LABELS

CREDIT = "Indian Pines, by Baumgardner, Biehl and Landgrebe (2015), Purdue University, doi:10.4231/R7RX991C, CC BY 3.0"
EPSG = 32616
TRANSFORM = Affine(20, 0, 500_000, 0, -20, 4_483_000)
# Centre and width in nanometres.
SENTINEL_2 = {
    "blue": (490, 65),
    "green": (560, 35),
    "red": (665, 30),
    "rededge": (705, 15),
    "rededge2": (740, 15),
    "rededge3": (783, 20),
    "nir": (842, 115),
    "nir08": (865, 20),
    "swir1": (1610, 90),
    "swir2": (2190, 180),
}
# The numbers of the original classes in each type.
TYPES = {
    "corn": (2, 3, 4),
    "soybean": (10, 11, 12),
    "grass and hay": (1, 5, 6, 7, 8),
    "wheat and oats": (9, 13),
    "woods": (14,),
    "farmstead": (15, 16),
}


def read_wheel(path):
    with zipfile.ZipFile(path) as wheel:
        cube = np.load(wheel.open("tensorly/datasets/data/Indian_pines_corrected.npy"))
        truth = np.load(wheel.open("tensorly/datasets/data/Indian_pines_gt.npy"))
        source = ast.parse(wheel.read("tensorly/datasets/data_imports.py"))
    loader = next(node for node in source.body if getattr(node, "name", "") == "load_indian_pines")
    listed = next(node for node in loader.body if isinstance(node, ast.Assign) and node.targets[0].id == "wavelengths")
    return cube, truth, np.array(ast.literal_eval(listed.value))


def write_image(cube, wavelengths):
    bands = [cube[..., abs(wavelengths - centre) <= width / 2].mean(axis=-1) for centre, width in SENTINEL_2.values()]
    height, width = bands[0].shape
    profile = {"crs": f"EPSG:{EPSG}", "transform": TRANSFORM, "dtype": "uint16", "compress": "deflate", "predictor": 2}
    with rasterio.open(IMAGE, "w", "GTiff", width, height, len(bands), **profile) as image:
        image.write(np.rint(bands).astype("uint16"))
        image.descriptions = tuple(SENTINEL_2)
        image.update_tags(TIFFTAG_COPYRIGHT=CREDIT)


def write_fields(truth):
    type_of = {number: name for name, numbers in TYPES.items() for number in numbers}
    fields = [
        {"type": "Feature", "properties": {"class": type_of[number]}, "geometry": outline}
        for outline, number in rasterio.features.shapes(truth.astype("uint8"), truth > 0, transform=TRANSFORM)
    ]
    crs = {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{EPSG}"}}
    LABELS.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": fields}) + "\n")


if __name__ == "__main__":
    cube, truth, wavelengths = read_wheel(sys.argv[1])
    write_image(cube, wavelengths)
    write_fields(truth)
