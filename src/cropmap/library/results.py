"""What the commands return."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from cropmap.labels.samples import ClassCount
from cropmap.model.areas import ClassArea
from cropmap.scene.grid import Grid
from cropmap.validation.metrics import Accuracy

if TYPE_CHECKING:
    from cropmap.studies.comparing import VariantResult
    from cropmap.studies.selectors import SelectorResult


@dataclass(frozen=True, kw_only=True)
class RunResult:
    folder: Path
    report: Path
    notes: tuple[str, ...]
    """What was chosen or skipped, and why."""


@dataclass(frozen=True, kw_only=True)
class TrainResult(RunResult):
    method: str
    model: Path | None
    """None for a scikit-learn classifier, which cannot be saved."""
    accuracy: Accuracy
    review: Path | None


@dataclass(frozen=True, kw_only=True)
class PredictResult(RunResult):
    method: str
    map: Path
    confidence: Path
    familiar: Path
    unfamiliar_share: float
    review: Path | None
    areas: tuple[ClassArea, ...]
    segments: Path | None
    objects: Path | None
    parcels: Path | None


@dataclass(frozen=True, kw_only=True)
class ClassifyResult(TrainResult, PredictResult):
    pass


@dataclass(frozen=True, kw_only=True)
class ChipResult(RunResult):
    method: str
    predictions: Path
    counts: dict[str, int]
    accuracy: Accuracy | None
    """Where the chips lie in folders that are named after the model's classes."""


@dataclass(frozen=True, kw_only=True)
class ScenesResult(RunResult):
    model: Path
    table: Path
    areas: dict[str, tuple[ClassArea, ...]]
    """By scene. Each one's map lies in the folder of its name."""
    accuracy: Accuracy | None


@dataclass(frozen=True, kw_only=True)
class AssessResult(RunResult):
    accuracy: Accuracy
    areas: tuple[ClassArea, ...]


@dataclass(frozen=True)
class Stratum:
    name: str
    share: float
    points: int


@dataclass(frozen=True)
class SampleResult:
    path: Path
    strata: tuple[Stratum, ...]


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


@dataclass(frozen=True)
class StackResult:
    path: Path
    bands: tuple[str, ...]
    grid: Grid
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class SelectResult(RunResult):
    recipe: Path
    results: Path
    selectors: tuple["SelectorResult", ...]
    """The best comes first."""


@dataclass(frozen=True, kw_only=True)
class StudyResult(RunResult):
    results: Path
    variants: tuple["VariantResult", ...]
    failures: dict[str, str]
    """Why each of the other variants did not run."""
    best: str
    recipe: Path
    command: str


@dataclass(frozen=True)
class FoundItem:
    path: Path
    day: str
    cloud_cover: float | None


@dataclass(frozen=True)
class SearchResult:
    folder: Path
    items: tuple[FoundItem, ...]


@dataclass(frozen=True)
class BandInfo:
    name: str
    files: tuple[str, ...]
    position: int
    """In its file, from 1."""
    scale: float
    offset: float
    is_reflectance: bool
    dark: float
    bright: float


@dataclass(frozen=True)
class Inspection:
    grid: Grid
    valid_share: float
    valid_hectares: float | None
    dates: tuple[date, ...]
    bands: tuple[BandInfo, ...]
    indices: tuple[str, ...]
    classes: tuple[ClassCount, ...]
    members: tuple[str, ...]
    """What `auto` would try; none without labels."""
    picture: Path | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class MethodInfo:
    name: str
    description: str
    recipe: str
    """TOML with every setting explained."""
    is_study: bool
