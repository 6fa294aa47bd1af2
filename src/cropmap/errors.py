"""The one exception that cropmap raises for problems a user can fix, and the wording of messages.

A message names an option as a Python keyword in backticks, such as `class_field=` or `overwrite=True`. A front end
that spells its options in another way sets `respelling`.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar

from cropmap.addresses import without_secrets

respelling: ContextVar[Callable[[str], str]] = ContextVar("respelling", default=str)
"""Rewrites the keywords in a message for the reader of the files that a run writes."""


class CropmapError(Exception):
    """Says what failed, with which value, and what to do about it."""

    def __init__(self, message: str) -> None:
        # People paste errors into forums and bug reports.
        super().__init__(without_secrets(message))


def listing(items: Iterable[object], limit: int = 8) -> str:
    """Join items for a message, cutting a long list short."""
    texts = [str(item) for item in items]
    if len(texts) > limit:
        return f"{', '.join(texts[:limit])} and {len(texts) - limit} more"
    all_but_last = ", ".join(texts[:-1])
    return " and ".join(filter(None, [all_but_last, *texts[-1:]]))


def keyword_listing(keywords: Iterable[str]) -> str:
    return listing(f"`{keyword}=`" for keyword in keywords)


def counted(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"
