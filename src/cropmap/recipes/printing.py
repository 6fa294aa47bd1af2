"""Prints settings as TOML, each with its meaning."""

import json
import re

from cropmap.settings import Settings


def as_toml(settings: Settings) -> str:
    return "\n".join(_lines(settings, "")) + "\n"


def _lines(settings: Settings, prefix: str) -> list[str]:
    # In TOML a plain value belongs to the last table before it, so the tables come after all of them.
    plain_values: list[str] = []
    tables: list[str] = []
    lists_of_tables: list[str] = []
    for key, value, meaning in settings.printed():
        path = prefix + key
        comment = [f"# {meaning}"] if meaning else []
        if isinstance(value, Settings):
            tables += ["", *comment, f"[{path}]", *_lines(value, f"{path}.")]
        elif isinstance(value, tuple) and value and isinstance(value[0], Settings):
            for table in value:
                lists_of_tables += ["", f"[[{path}]]", *_lines(table, f"{path}.")]
        elif isinstance(value, dict):
            tables += ["", *comment, f"[{path}]", *_assignments(value)]
        elif value is not None:
            plain_values += [*comment, _assignment(key, value)]
    return plain_values + tables + lists_of_tables


def _assignments(table: dict[str, object]) -> list[str]:
    return [_assignment(key, value) for key, value in table.items()]


def _assignment(key: str, value: object) -> str:
    name = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)
    if isinstance(value, dict):
        return f"{name} = {{ {', '.join(_assignments(value))} }}"
    return f"{name} = {json.dumps(value, ensure_ascii=False, default=repr)}"
