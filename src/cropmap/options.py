"""The base of the groups in which a function's keywords travel to the layer that uses them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field has the name of a public keyword, and None where the caller left it out."""

    @classmethod
    def among(cls, keywords: Mapping[str, Any]) -> Self:
        """This group's share of a function's keywords, such as its `locals()`."""
        return cls(**{field.name: keywords[field.name] for field in fields(cls) if field.name in keywords})

    @property
    def given(self) -> dict[str, Any]:
        """The options that were not left out."""
        return {name: value for name, value in vars(self).items() if value is not None}
