"""Brings the manifest of an earlier release up to date. Each step reads one format and gives the next."""

from typing import Any

from cropmap.model.manifest import FORMAT
from cropmap.recipes.member import Member

Content = dict[str, Any]


def migrated(content: Content) -> Content:
    while content["format"] < FORMAT:
        content = _STEPS[content["format"]](content)
    return content


def _from_format_1(old: Content) -> Content:
    """Format 1 had one scale for the whole model, and called a chip a parcel."""

    def with_chip_unit(settings: Content) -> Content:
        return settings | {"unit": "chip"} if old.get("chips") and settings.get("unit") == "parcel" else settings

    members = []
    for saved in old["members"]:
        member = Member.model_validate(with_chip_unit(saved["recipe"]))
        scale = old["objects"] if member.uses_segmentation else None
        members.append({"member": member, "features": saved["features"], "scale": scale})
    finish = dict(old["finish"])
    finish["corrections"] = finish.pop("trust")
    unchanged = {key: value for key, value in old.items() if key not in ("objects", "quick")}
    return unchanged | {
        "format": 2,
        "recipe": with_chip_unit(old["recipe"]),
        "members": members,
        "finish": finish,
        "chips": old.get("chips"),
        "evidence": old["evidence"] | {"quick": old["quick"]},
    }


_STEPS = {1: _from_format_1}
