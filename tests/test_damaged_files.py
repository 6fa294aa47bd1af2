"""Files whose download or copy stopped early."""

import os

import numpy as np
import pytest
from scenes import write_raster

import cropmap

VALUES = np.random.default_rng(0).integers(1, 5, (3, 192, 192), np.uint8)
FORMATS = [
    ("a.tif", {"tiled": True, "compress": "deflate"}),
    ("a.png", {"driver": "PNG"}),
    ("a.jpg", {"driver": "JPEG"}),
    ("a.jp2", {"driver": "JP2OpenJPEG", "blockxsize": 32, "blockysize": 32, "reversible": True, "quality": 100}),
    ("a.img", {"driver": "ENVI"}),
    ("a.dat", {"driver": "ENVI", "interleave": "bil"}),
    ("a.bil", {"driver": "EHdr"}),
]


def cut(path, share):
    os.truncate(path, int(share * path.stat().st_size))
    return path


@pytest.mark.parametrize("share", [0.6, 0.95])
@pytest.mark.parametrize(("name", "profile"), FORMATS, ids=[name for name, _ in FORMATS])
def test_a_cut_image_is_refused(tmp_path, monkeypatch, name, profile, share):
    monkeypatch.setenv("GDAL_NUM_THREADS", "ALL_CPUS")
    path = write_raster(tmp_path / name, VALUES, **profile)
    with cropmap.open(path) as scene:
        assert scene.read().shape == VALUES.shape
    with pytest.raises(cropmap.CropmapError, match="incomplete"):
        cropmap.open(cut(path, share)).read()


@pytest.mark.parametrize(("name", "profile"), [FORMATS[0], FORMATS[1], FORMATS[4]], ids=["tif", "png", "envi"])
def test_a_cut_label_raster_is_refused(tmp_path, name, profile):
    image = write_raster(tmp_path / "image.tif", VALUES)
    labels = write_raster(tmp_path / name, VALUES[:1], **profile)
    with pytest.raises(cropmap.CropmapError, match="incomplete"):
        cropmap.inspect(image, labels=cut(labels, 0.6))
