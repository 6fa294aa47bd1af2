"""URLs and GDAL's virtual paths, which may carry a password or a signed link's token."""

import re
from pathlib import Path

_PASSWORD = re.compile(r"(?<=://)[^/\s@]+@")
# A colon, a full stop or a bracket that ends the word belongs to the sentence around it.
_QUERY = re.compile(r"(?P<address>(?:://|/vsi)[^\s?]*)\?\S*?(?=[.,:;)'\"`]*(?:\s|$))")


def is_virtual(path: str) -> bool:
    """Whether this is a URL or one of GDAL's virtual paths, rather than a file on disk."""
    return "://" in path or path.startswith("/vsi")


def without_secrets(text: str) -> str:
    """With the password and the query taken out of each address in it."""
    return _QUERY.sub(r"\g<address>", _PASSWORD.sub("", text))


def plain_path(address: str) -> Path:
    """For telling a file's name, suffix and date. It may no longer lead to the file."""
    return Path(without_secrets(address))
