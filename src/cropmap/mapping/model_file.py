"""The model file: a zip of a JSON manifest and safetensors arrays. Nothing in it is ever run."""

import hashlib
import json
import zipfile
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import ValidationError
from safetensors import SafetensorError

from cropmap.errors import CropmapError
from cropmap.features.feature_set import DEFINITIONS_VERSION
from cropmap.learners.base import Workplace, check_arrays, prefixed, under
from cropmap.mapping.familiar import Familiarity
from cropmap.mapping.model import FORMAT, Manifest, Model

_MANIFEST = "manifest.json"
_ARRAYS = "arrays.safetensors"
_CHECKSUM = "checksum.sha256"
_ANCHORS = "label_anchors"
_FAMILIAR = "familiar/"
_LIMITS = {_MANIFEST: 64 * 2**20, _ARRAYS: 4 * 2**30, _CHECKSUM: 64}
# Weights and trees never pack this well; a file that is made to fill the memory does.
_MOST_PACKING = 200
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    SafetensorError,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    KeyError,
    TypeError,
    ValueError,
)


def save_model(model: Model, path: Path) -> None:
    arrays = {_ANCHORS: model.anchors} | prefixed(_FAMILIAR, model.familiarity.arrays)
    for number, classifier in enumerate(model.classifiers):
        arrays |= prefixed(f"{number}/", classifier.arrays)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_MANIFEST, text := model.manifest.model_dump_json(indent=1).encode())
        archive.writestr(
            _ARRAYS,
            numbers := safetensors.numpy.save({name: np.ascontiguousarray(own) for name, own in arrays.items()}),
        )
        archive.writestr(_CHECKSUM, checksum(text, numbers))


def checksum(manifest: bytes, arrays: bytes) -> bytes:
    """It shows that a file was edited. It is no signature, so everything else is checked as well."""
    return hashlib.sha256(hashlib.sha256(manifest).digest() + hashlib.sha256(arrays).digest()).hexdigest().encode()


def load_model(path: Path, device: str = "auto") -> Model:
    if not path.is_file():
        raise CropmapError(f"The model {path} does not exist. `train` and `classify` write one as model.cropmap.")
    try:
        with zipfile.ZipFile(path) as archive:
            content = json.loads(text := _read(archive, _MANIFEST))
            if content["format"] > FORMAT or content["feature_definitions"] > DEFINITIONS_VERSION:
                raise CropmapError(f"{path.name} was saved by a newer cropmap. Upgrade cropmap to use it.")
            if checksum(text, numbers := _read(archive, _ARRAYS)) != _read(archive, _CHECKSUM):
                raise ValueError("it was changed after it was saved")
        manifest, arrays = Manifest.model_validate(content), safetensors.numpy.load(numbers)
        check_arrays({_ANCHORS: arrays[_ANCHORS]}, {_ANCHORS: ("int32", ("labels", 3))})
        classifiers = [
            own.recipe.learner.at(Workplace(device)).restore(
                under(f"{n}/", arrays), len(own.features), len(manifest.trained)
            )
            for n, own in enumerate(manifest.members)
        ]
        return Model(
            manifest, classifiers, arrays[_ANCHORS], Familiarity.restore(under(_FAMILIAR, arrays), len(manifest.bands))
        )
    except _DAMAGE as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise CropmapError(
            f"{path.name} is damaged or is not a cropmap model ({cause}). Copy it again, or train it anew."
        ) from error


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > _LIMITS[name]:
        raise ValueError(f"{name} is larger than {_LIMITS[name] >> 20:,} MB")
    if archive.getinfo(name).file_size > max(_MOST_PACKING * archive.getinfo(name).compress_size, 2**24):
        raise ValueError(f"{name} unpacks to far more than a model does")
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size)
