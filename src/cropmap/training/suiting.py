"""Which of a recipe's members suit a scene and its labels."""

from collections.abc import Sequence

from cropmap.errors import CropmapError, listing
from cropmap.labels.labels import Labels
from cropmap.labels.samples import ClassCount, count_labels
from cropmap.recipes.member import Member
from cropmap.recipes.recipe import Recipe
from cropmap.scene.grid import describe_length
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.units.choosing import unit_of


def suited(
    recipe: Recipe, scene: Scene, labels: Labels, runner: Runner, has_parcels: bool = False
) -> tuple[Recipe, list[str]]:
    """The recipe with only the members that suit, and notes on the others."""
    needs_counts = any(member.fewest_fields or member.fewest_pixels for member in recipe.members)
    counts = count_labels(scene, labels, runner).classes if needs_counts else ()
    kept = []
    left_out: dict[str, list[str]] = {}
    for member in recipe.members:
        reason = obstacle(member, scene, counts, has_parcels)
        if not reason:
            kept.append(member)
        elif recipe.is_blend:
            left_out.setdefault(reason, []).append(member.name)
        else:
            raise CropmapError(f"The method '{recipe.name}' cannot be used: {reason}.")
    notes = [f"{recipe.name} did not try {listing(names, 99)}: {reason}." for reason, names in left_out.items()]
    if not kept:
        raise CropmapError(f"{' '.join(notes)} Choose another method.")
    return recipe.with_members(kept), notes


def obstacle(member: Member, scene: Scene, counts: Sequence[ClassCount], has_parcels: bool = False) -> str:
    """Why the member does not suit; empty where it does."""
    # An image without georeferencing is nearly always a close-range photograph.
    pixel_size = max(scene.grid.pixel_size or [0.0])
    fields = sum(count.fields for count in counts)
    pixels = sum(count.pixels for count in counts)
    if not any(member.trust):
        return "its trust is 0, which saves time"
    if unit_of(member).needs_parcels and not has_parcels:
        return "it classifies parcels, whose outlines are given with `parcels=`"
    if member.coarsest_pixel and pixel_size >= member.coarsest_pixel:
        return f"pixels of {describe_length(pixel_size)} do not show the shapes of plants"
    if fields < member.fewest_fields or pixels < member.fewest_pixels:
        return f"{fields:,} labels with {pixels:,} pixels are too few"
    if member.largest_scene and scene.estimated_pixels > member.largest_scene:
        return "the scene is too large"
    return ""
