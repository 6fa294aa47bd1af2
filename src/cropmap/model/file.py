"""The model file: a zip of a JSON manifest and safetensors arrays. Nothing in it is ever run."""

import hashlib
import json
import zipfile
import zlib
from importlib import metadata
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import ValidationError
from safetensors import SafetensorError

from cropmap.errors import CropmapError
from cropmap.features.feature_set import DEFINITIONS_VERSION
from cropmap.learners.base import Arrays, Workplace, check_arrays, prefixed, under
from cropmap.learners.fitting import restore_classifier
from cropmap.model.blend import Blend, FittedMember
from cropmap.model.evidence import Evidence
from cropmap.model.familiar import Familiarity
from cropmap.model.manifest import FORMAT, Manifest, SavedMember
from cropmap.model.migrations import migrated
from cropmap.model.model import Model
from cropmap.recipes.learners import Estimator
from cropmap.recipes.recipe import Recipe
from cropmap.version import __version__

_MANIFEST = "manifest.json"
_ARRAYS = "arrays.safetensors"
_CHECKSUM = "checksum.sha256"
_ANCHORS = "label_anchors"
_FAMILIAR = "familiar/"
_LIBRARIES = ("numpy", "numba", "scikit-learn", "torch", "rasterio")
_LIMITS = {_MANIFEST: 64 * 2**20, _ARRAYS: 4 * 2**30, _CHECKSUM: 64}
# Weights and trees never pack this well; a file that is made to fill the memory does.
_MOST_PACKING = 200
# A part of up to this size is harmless however well it packs.
_HARMLESS_SIZE = 2**24
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    SafetensorError,
    AttributeError,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    KeyError,
    TypeError,
    ValueError,
)


def can_be_saved(recipe: Recipe) -> bool:
    return not any(isinstance(member.learner, Estimator) for member in recipe.members)


def require_savable(recipe: Recipe) -> None:
    if not can_be_saved(recipe):
        raise CropmapError(
            f"A model of scikit-learn's {recipe.name} cannot be saved: that would take a pickle, which can run code "
            "when it is opened, and model files hold none. Use it from `cropmap.fit` while Python runs, or choose "
            'a built-in method such as `method="forest"`.'
        )


def save_model(path: Path, model: Model, evidence: Evidence) -> None:
    require_savable(model.recipe)
    arrays = {_ANCHORS: model.anchors} | prefixed(_FAMILIAR, evidence.familiarity.arrays)
    for number, fitted in enumerate(model.blend.members):
        arrays |= prefixed(f"{number}/", fitted.classifier.arrays)
    manifest_bytes = _manifest_of(model, evidence).model_dump_json(indent=1).encode()
    array_bytes = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_MANIFEST, manifest_bytes)
        archive.writestr(_ARRAYS, array_bytes)
        archive.writestr(_CHECKSUM, checksum(manifest_bytes, array_bytes))


def load_model(path: Path, device: str = "auto") -> tuple[Model, Evidence]:
    if not path.is_file():
        raise CropmapError(f"The model {path} does not exist. `train` and `classify` write one as model.cropmap.")
    try:
        manifest, arrays = _read_checked(path)
        return _model_of(manifest, arrays, Workplace(device)), manifest.evidence
    except _DAMAGE as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise CropmapError(
            f"{path.name} is damaged or is not a cropmap model ({cause}). Copy it again, or train it anew."
        ) from error


def checksum(manifest: bytes, arrays: bytes) -> bytes:
    """It shows that a file was edited. It is no signature, so everything else is checked as well."""
    digests = hashlib.sha256(manifest).digest() + hashlib.sha256(arrays).digest()
    return hashlib.sha256(digests).hexdigest().encode()


def _manifest_of(model: Model, evidence: Evidence) -> Manifest:
    members = [
        SavedMember(member=fitted.member, features=fitted.features, scale=fitted.scale)
        for fitted in model.blend.members
    ]
    return Manifest(
        recipe=model.recipe,
        seed=model.seed,
        members=members,
        finish=model.blend.finish,
        feature_definitions=DEFINITIONS_VERSION,
        chips=model.chips,
        imagery=model.imagery,
        legend=model.legend,
        trained=list(model.legend_positions),
        evidence=evidence,
        versions={"cropmap": __version__} | {name: metadata.version(name) for name in _LIBRARIES},
    )


def _model_of(manifest: Manifest, arrays: Arrays, workplace: Workplace) -> Model:
    members = []
    for number, saved in enumerate(manifest.members):
        classifier = restore_classifier(
            saved.member.learner, under(f"{number}/", arrays), len(saved.features), len(manifest.trained), workplace
        )
        members.append(FittedMember(saved.member, saved.features, classifier, saved.scale))
    return Model(
        recipe=manifest.recipe,
        seed=manifest.seed,
        blend=Blend(tuple(members), manifest.finish),
        legend=manifest.legend,
        legend_positions=manifest.trained,
        imagery=manifest.imagery,
        anchors=arrays[_ANCHORS],
        chips=manifest.chips,
    )


def _read_checked(path: Path) -> tuple[Manifest, Arrays]:
    with zipfile.ZipFile(path) as archive:
        manifest_bytes = _read_part(archive, _MANIFEST)
        content = json.loads(manifest_bytes)
        if content["format"] > FORMAT or content["feature_definitions"] > DEFINITIONS_VERSION:
            raise CropmapError(f"{path.name} was saved by a newer cropmap. Upgrade cropmap to use it.")
        array_bytes = _read_part(archive, _ARRAYS)
        if checksum(manifest_bytes, array_bytes) != _read_part(archive, _CHECKSUM):
            raise ValueError("it was changed after it was saved")
    arrays = safetensors.numpy.load(array_bytes)
    check_arrays({_ANCHORS: arrays[_ANCHORS]}, {_ANCHORS: ("int32", ("labels", 3))})
    content = migrated(content)
    band_count = len(content["imagery"]["ranges"])
    content["evidence"]["familiarity"] = Familiarity.restore(under(_FAMILIAR, arrays), band_count)
    return Manifest.model_validate(content), arrays


def _read_part(archive: zipfile.ZipFile, name: str) -> bytes:
    part = archive.getinfo(name)
    if part.file_size > _LIMITS[name]:
        raise ValueError(f"{name} is larger than {_LIMITS[name] >> 20:,} MB")
    if part.file_size > max(_MOST_PACKING * part.compress_size, _HARMLESS_SIZE):
        raise ValueError(f"{name} unpacks to far more than a model does")
    with archive.open(name) as file:
        return file.read(part.file_size)
