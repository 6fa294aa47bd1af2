"""Prints settings as TOML, each with its meaning."""

import json
import re
from collections.abc import Iterator

from cropmap.settings import Settings


def as_toml(settings: Settings) -> str:
    return "\n".join(_lines(settings, "")) + "\n"


def _lines(settings: Settings, prefix: str) -> Iterator[str]:
    tables, last = [], []
    for key, field in type(settings).model_fields.items():
        value, path = getattr(settings, key), prefix + key
        comment = [f"# {field.description}"] if field.description else []
        if isinstance(value, Settings):
            tables += ["", *comment, f"[{path}]", *_lines(value, f"{path}.")]
        elif isinstance(value, tuple) and value and isinstance(value[0], Settings):
            last += [line for entry in value for line in ("", f"[[{path}]]", *_lines(entry, f"{path}."))]
        elif isinstance(value, dict):
            tables += ["", *comment, f"[{path}]", *(_assignment(*entry) for entry in value.items())]
        elif value is not None:
            yield from (*comment, _assignment(key, value))
    yield from tables + last


def _assignment(key: str, value: object) -> str:
    name = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)
    if isinstance(value, dict):
        return f"{name} = {{ {', '.join(_assignment(*entry) for entry in value.items())} }}"
    return f"{name} = {json.dumps(value, ensure_ascii=False)}"
