"""The base of the groups in which a function's keywords travel to the layer that uses them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from cropmap.errors import CropmapError

_LARGEST_SEED = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field has the name of a public keyword, and its default where the caller left it out."""

    @classmethod
    def among(cls, keywords: Mapping[str, Any]) -> Self:
        """This group's share of a function's keywords, such as its `locals()`."""
        names = [field.name for field in fields(cls) if keywords.get(field.name) is not None]
        return cls(**{name: keywords[name] for name in names})

    @property
    def given(self) -> dict[str, Any]:
        """The options that were not left out."""
        return {name: value for name, value in vars(self).items() if value is not None}


def checked_seed(seed: int) -> int:
    if not 0 <= seed <= _LARGEST_SEED:
        raise CropmapError(f"`seed=` must be from 0 to {_LARGEST_SEED}, not {seed}.")
    return int(seed)
