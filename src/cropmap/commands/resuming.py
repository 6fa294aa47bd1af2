"""Recognises a job that was interrupted, so that its finished work is used again."""

from collections.abc import Sequence
from dataclasses import replace

from cropmap.addresses import each_of
from cropmap.outputs.folder import describe_inputs
from cropmap.scene.options import ImageOptions
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner


def describe_job(inputs: Sequence[object], imagery: ImageOptions, *settings: object) -> str:
    """A text that changes with any input, with how the images are read, and with any setting."""
    sources = [*inputs, *each_of(imagery.boundary, imagery.dem)]
    return describe_inputs(sources, replace(imagery, boundary=None, dem=None), *settings)


def resume_tiles(runner: Runner, scene: Scene, inputs: Sequence[object], *settings: object, overwrite: bool) -> None:
    """Inside a `run_folder`: keep finished tiles from now on, and use those that the same job left."""
    assert runner.journal
    runner.journal.follow_tiles(
        describe_job(inputs, scene.options, scene.fingerprint, scene.grid, *settings), overwrite
    )
