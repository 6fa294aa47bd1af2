"""The flag of each keyword, for the command line and for the command that `study` suggests."""

_IRREGULAR_FLAGS = {"out": "-o", "settings": "--set"}


def flag_of(keyword: str) -> str:
    """The keyword as a shell user types it."""
    return _IRREGULAR_FLAGS.get(keyword) or f"--{keyword.replace('_', '-')}"
