"""The base of every part of a recipe."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @property
    def paths(self) -> list[str]:
        """Of every setting, such as learner.head.width."""
        return [
            path
            for key, value in self
            for path in (key, *(f"{key}.{inner}" for inner in (value.paths if isinstance(value, Settings) else ())))
        ]

    def value_of(self, path: str) -> Any:
        if path not in self.paths:
            raise ValueError(f"there is no setting '{path}'")
        key, _, rest = path.partition(".")
        return getattr(self, key).value_of(rest) if rest else getattr(self, key)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A checked copy. Raises ValueError for an unknown path or a bad value."""
        content = self.model_dump()
        for path, value in changes.items():
            self.value_of(path)
            *tables, key = path.split(".")
            holder = content
            for table in tables:
                holder = holder[table]
            holder[key] = value
        copy = self.model_validate(content)
        copy.__pydantic_private__ = self.__pydantic_private__ and dict(self.__pydantic_private__)
        return copy
