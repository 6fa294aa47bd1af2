"""What the functions return."""

from dataclasses import dataclass
from pathlib import Path

from cropmap.mapping.areas import ClassArea
from cropmap.validation.metrics import Accuracy


@dataclass(frozen=True, kw_only=True)
class RunResult:
    folder: Path
    report: Path
    notes: tuple[str, ...]
    """What was chosen or skipped, and why."""


@dataclass(frozen=True, kw_only=True)
class TrainResult(RunResult):
    method: str
    model: Path
    accuracy: Accuracy


@dataclass(frozen=True, kw_only=True)
class PredictResult(RunResult):
    method: str
    map: Path
    confidence: Path
    areas: tuple[ClassArea, ...]
    segments: Path | None
    objects: Path | None
    parcels: Path | None


@dataclass(frozen=True, kw_only=True)
class ClassifyResult(TrainResult, PredictResult):
    pass


@dataclass(frozen=True)
class Level:
    scale: float
    objects: int
    mean_size: float
    """In pixels."""


@dataclass(frozen=True, kw_only=True)
class SegmentResult(RunResult):
    segments: Path
    objects: Path | None
    levels: tuple[Level, ...]
    """One for each band of `segments`, from fine to coarse."""
