"""Fills a page's template."""

import datetime
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from cropmap.errors import listing, respelling
from cropmap.labels.legend import Legend
from cropmap.report import charts
from cropmap.validation.wording import hectares, percent
from cropmap.version import __version__


def render(path: Path, template: str, **content: Any) -> None:
    path.write_text(as_html(template, **content), encoding="utf-8")


def as_html(template: str, **content: Any) -> str:
    return _environment().get_template(template).render(today=datetime.date.today().isoformat(), **content)


def colours_by_name(legend: Legend) -> dict[str, str]:
    return {map_class.name: map_class.colour for map_class in legend}


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cropmap.report"),
        # Compiling the templates takes longer than mapping a small scene.
        bytecode_cache=jinja2.FileSystemBytecodeCache(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, hectares=hectares, listing=listing, respelt=_respelt)
    environment.globals.update(layout=charts, version=__version__)
    return environment


def _respelt(message: str) -> str:
    return respelling.get()(message)
