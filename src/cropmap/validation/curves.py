"""A curve on which a choice was made, kept as evidence for the report."""

from pydantic import BaseModel


class Curve(BaseModel):
    x_title: str
    y_title: str
    x: list[float]
    y: list[float]
    y_limit: float | None = None
    """Higher values are not drawn, so that they do not flatten the rest."""
    caption: str = ""
    marks: list[float]
    """The values of x that were chosen or shortlisted."""
