"""What the functions return."""

from dataclasses import dataclass
from pathlib import Path

from cropmap.mapping.areas import ClassArea
from cropmap.validation.metrics import Accuracy


@dataclass(frozen=True, kw_only=True)
class RunResult:
    folder: Path
    report: Path
    method: str
    notes: tuple[str, ...]
    """What was chosen or skipped, and why."""


@dataclass(frozen=True, kw_only=True)
class TrainResult(RunResult):
    model: Path
    accuracy: Accuracy


@dataclass(frozen=True, kw_only=True)
class PredictResult(RunResult):
    map: Path
    confidence: Path
    areas: tuple[ClassArea, ...]


@dataclass(frozen=True, kw_only=True)
class ClassifyResult(TrainResult, PredictResult):
    pass
