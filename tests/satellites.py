"""Simulated satellite products, laid out as their makers lay them out."""

import json
from datetime import date

import numpy as np
from affine import Affine
from scenes import TRANSFORM, write_raster

from cropmap.scene.opening import open_scene
from cropmap.scene.options import ImageOptions

SIDE = 24
AT_20_M = TRANSFORM @ Affine.scale(2)
CLEAR = np.full((SIDE // 2, SIDE // 2), 4, np.uint8)
LOSSLESS = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}


def flat(value, side=SIDE, dtype=np.uint16):
    return np.full((side, side), value, dtype)


def read_bands(images, **options):
    with open_scene(images, ImageOptions(**options)) as scene:
        return dict(zip(scene.bands, scene.read(scene.grid.window), strict=True))


def write_safe(folder, day, count, offset=None, scl=CLEAR, metadata=None):
    stamp = day.replace("-", "")
    product = folder / f"S2A_MSIL2A_{stamp}T100031_N0000_R122_T33UUU_20270101T120000.SAFE"
    sizes = {
        10: ["B02", "B03", "B04", "B08", "TCI"],
        20: ["B02", "B04", "B05", "B11", "SCL"],
        60: ["B01", "B04", "SCL"],
    }
    for metres, codes in sizes.items():
        images = product / f"GRANULE/L2A_T33UUU_A1_{stamp}T100031/IMG_DATA/R{metres}m"
        images.mkdir(parents=True)
        for code in codes:
            # The coarser copies of a band differ, to show which one was read.
            copy = code in ("B02", "B04") and metres > 10
            values = flat(9999 if copy else count, SIDE * 10 // metres)
            values = (scl if metres == 20 else flat(9, 4, np.uint8)) if code == "SCL" else values
            path = images / f"T33UUU_{stamp}T100031_{code}_{metres}m.jp2"
            write_raster(path, values, transform=TRANSFORM @ Affine.scale(metres / 10), **LOSSLESS)
    offsets = "".join(f'<BOA_ADD_OFFSET band_id="{n}">{offset}</BOA_ADD_OFFSET>' for n in range(13) if offset)
    unit = "<BOA_QUANTIFICATION_VALUE>10000</BOA_QUANTIFICATION_VALUE>"
    minimal = f"<Product><PRODUCT_START_TIME>{day}T10:00:31Z</PRODUCT_START_TIME>{unit}{offsets}</Product>"
    (product / "MTD_MSIL2A.xml").write_bytes(metadata or minimal.encode())
    return product


def write_landsat(folder, product, entries="", qa=0):
    prefix = "SR_" if "L2SP" in product else ""
    for number in range(1, 8):
        write_raster(
            folder / f"{product}_{prefix}B{number}.TIF", flat(8000 + 1000 * number) * np.uint16(np.arange(SIDE) > 0)
        )
    write_raster(folder / f"{product}_QA_PIXEL.TIF", flat(21824) + np.uint16(qa))
    write_raster(folder / f"{product}_QA_RADSAT.TIF", flat(0))
    mission = f'SPACECRAFT_ID = "LANDSAT_{product[3]}"\nDATE_ACQUIRED = 2020-06-01\nSUN_ELEVATION = 30.0\n'
    (folder / f"{product}_MTL.txt").write_text(mission + entries)


def item_of(name, day, assets, **properties):
    corners = [[15, 45.1], [15.1, 45.1], [15.1, 45.2], [15, 45.2], [15, 45.1]]
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "bbox": [15, 45.1, 15.1, 45.2],
        "geometry": {"type": "Polygon", "coordinates": [corners]},
        "properties": {"datetime": f"{day}T10:00:00Z", **properties},
        "links": [],
        "assets": assets,
    }


def write_item(folder, day, red, keys=("red", "nir", "scl"), stated=None, **properties):
    """A Sentinel-2 item whose stored near infrared is its red plus 3000."""
    folder.mkdir(exist_ok=True)
    assets = {}
    for key, values in zip(keys, (flat(red), flat(red + 3000), flat(4, dtype=np.uint8)), strict=True):
        write_raster(folder / f"{day}-{key}.tif", values)
        assets[key] = {"href": f"{day}-{key}.tif", **({"raster:bands": [stated]} if stated and key != keys[2] else {})}
    item = item_of(f"S2A_{day}", day, assets, platform="sentinel-2a", **properties)
    (folder / f"{day}.json").write_text(json.dumps(item))
    return folder / f"{day}.json"


def write_season(folder, farm, year, months=range(4, 10), seed=0):
    """Three crops that are equally green over the season, but peak in May, July and September. Clouds hide a fifth."""
    folder.mkdir()
    rng = np.random.default_rng(seed)
    for month in months:
        for day in rng.choice(np.arange(8, 23), 2, replace=False):
            green = np.exp(-((month - np.array([0, 5, 7, 9])[farm.truth]) ** 2)) + rng.normal(0, 0.1, farm.truth.shape)
            cloudy = np.roll(np.arange(len(green)) < len(green) // 5, rng.integers(len(green)))[:, None]
            layers = np.where(
                cloudy, [[[8000]], [[8000]], [[9]]], [1000 - 500 * green, 2000 + 2500 * green, 4 + 0 * green]
            )
            write_raster(folder / f"sentinel2_{date(year, month, day)}.tif", np.uint16(layers), ["B4", "B8", "SCL"])
    return folder
