"""How inputs are named: paths, lists of them, and URLs, which may carry a password or a signed link's token."""

import os
import re
from pathlib import Path
from typing import Any, TypeGuard

_PASSWORD = re.compile(r"(?<=://)[^/\s@]+@")
# A colon, a full stop or a bracket that ends the word belongs to the sentence around it.
_QUERY = re.compile(r"(?P<address>(?:://|/vsi)[^\s?]*)\?\S*?(?=[.,:;)'\"`]*(?:\s|$))")


def is_path(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def are_paths(sources: object) -> bool:
    return all(map(is_path, each_of(sources)))


def each_of(*sources: object) -> list[Any]:
    """For arguments that may each be one source or a list of them."""
    as_lists = (source if isinstance(source, list | tuple) else [source] for source in sources)
    return [source for listed in as_lists for source in listed]


def is_virtual(path: str) -> bool:
    """Whether this is a URL or one of GDAL's virtual paths, rather than a file on disk."""
    return "://" in path or path.startswith("/vsi")


def without_secrets(text: str) -> str:
    """With the password and the query taken out of each address in it."""
    return _QUERY.sub(r"\g<address>", _PASSWORD.sub("", text))


def plain_path(address: str) -> Path:
    """For telling a file's name, suffix and date. It may no longer lead to the file."""
    return Path(without_secrets(address))
