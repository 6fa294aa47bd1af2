"""The base of every part of a recipe."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    # A command uses few of these classes, so each builds its validator when it is first needed.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @property
    def paths(self) -> list[str]:
        """The path of every setting, such as learner.head.width."""
        paths = []
        for key, value in self:
            paths.append(key)
            if isinstance(value, Settings):
                paths += [f"{key}.{inner_path}" for inner_path in value.paths]
        return paths

    def value_of(self, path: str) -> Any:
        if path not in self.paths:
            raise ValueError(f"there is no setting '{path}'")
        key, _, rest = path.partition(".")
        value = getattr(self, key)
        return value.value_of(rest) if rest else value

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A checked copy. Raises ValueError for an unknown path or a bad value."""
        content = self.model_dump()
        for path, value in changes.items():
            self.value_of(path)
            *table_names, key = path.split(".")
            table = content
            for name in table_names:
                table = table[name]
            table[key] = value
        return self.model_validate(content)

    def printed(self) -> list[tuple[str, Any, str | None]]:
        """The key, value and meaning of each setting that a file shows."""
        return [(key, getattr(self, key), field.description) for key, field in type(self).model_fields.items()]


class Named(Settings):
    name: str
    description: str = ""
    quick: dict[str, Any] = Field(default={}, description="The settings that change for a quick first look.")
