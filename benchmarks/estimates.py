"""What is built on a map: area intervals, the review list, and where to label next. Test labels only ever score."""

import geopandas
import numpy as np
import rasterio
import shapely
from measuring import Case
from sklearn.metrics import f1_score

import cropmap
from cropmap.validation.areas import StratifiedSample, allocate, points_for

SIMULATED_SAMPLES = 2000
ADDED_LABELS = 60
START_LABELS = {"beet-uav": 60, "carolina-landsat": 120}


def _truth_and_map(case, result):
    with rasterio.open(case.folder / "test.tif") as test, rasterio.open(result.map) as file:
        return test.read(1), file.read(1), test.transform


def _classify(case, labels, out, **options):
    return cropmap.classify(case.images, labels=labels, out=out, overwrite=True, **case.keywords, **options)


def interval_coverage(folder):
    """The default sample, drawn again and again from a map's densely labelled part."""
    yield "Case", "Points", "Class", "True share", "Intervals that cover it"
    for case in map(Case, ("beet-uav", "carolina-landsat")):
        truth, mapped, _ = _truth_and_map(case, _classify(case, case.labels, folder, method="forest", quick=True))
        truth, mapped = (own[(truth > 0) & (mapped > 0)].astype(int) - 1 for own in (truth, mapped))
        members = [truth[mapped == position] for position in np.unique(mapped)]
        sizes, rng = np.array([len(own) for own in members]), np.random.default_rng(0)
        counts = allocate(points_for(sizes / sizes.sum(), np.full(len(sizes), 0.75), 0.03), sizes, add_for_rare=True)
        strata, true = np.arange(len(sizes)).repeat(counts), np.bincount(truth)
        covered = np.zeros(len(true))
        for _ in range(SIMULATED_SAMPLES):
            drawn = np.concatenate(
                [rng.choice(own, count, replace=False) for own, count in zip(members, counts, strict=True)]
            )
            estimates = map(StratifiedSample(strata, sizes, drawn, strata).area, range(len(true)))
            covered += [abs(own.value - area) <= own.margin for own, area in zip(estimates, true, strict=True)]
        for name, area, hits in zip(case.classes, true, covered, strict=True):
            yield case.name, counts.sum(), name, f"{area / true.sum():.1%}", f"{hits / SIMULATED_SAMPLES:.1%}"


def review_list(folder):
    yield (
        "Relabelled",
        "Of them, in as many places at the head of the list",
        "Anywhere in the list",
        "Length of the list",
    )
    case, rng = Case("beet-uav"), np.random.default_rng(0)
    fields = geopandas.read_file(case.labels)
    wrong = rng.permutation(len(fields))[: len(fields) // 10]
    fields.loc[wrong, "class"] = [rng.choice([c for c in case.classes if c != own]) for own in fields["class"][wrong]]
    run = cropmap.train(case.images, labels=fields, out=folder, quick=True)
    listed = geopandas.read_file(run.review, layer="recheck").to_crs(fields.crs)
    hits = listed.intersects(shapely.union_all(fields.geometry[wrong].representative_point()))
    yield len(wrong), hits[: len(wrong)].sum(), hits.sum(), len(listed)


def labelling_next(folder):
    """From a few of the training labels. The test labels of one half answer for the surveyor; the other half scores."""
    yield "Case", "Macro F1 at the start", f"With {ADDED_LABELS} points at random", "At the suggested places", "Wins"
    for name, start in START_LABELS.items():
        scores = np.array(
            [_one_survey(Case(name), start, seed, folder) for seed in range(2 if name == "beet-uav" else 8)]
        )
        yield (
            name,
            *(f"{own:.3f}" for own in scores.mean(axis=0)),
            f"{(scores[:, 2] > scores[:, 1]).sum()} of {len(scores)}",
        )


def _one_survey(case, start, seed, folder):
    rng, fields = np.random.default_rng(seed), geopandas.read_file(case.labels)[["class", "geometry"]]
    options = {"method": "forest", "quick": True, "seed": seed}
    first = _classify(case, few := fields.sample(start, random_state=seed), folder, **options)
    truth, mapped, transform = _truth_and_map(case, first)
    with rasterio.open(first.map) as file:
        few = few.to_crs(crs := file.crs)
    surveyed = (truth > 0) & (mapped > 0) & (np.arange(truth.shape[1]) < truth.shape[1] // 2)
    scored = (truth > 0) & (mapped > 0) & ~surveyed

    def score(result):
        names = np.array([0, *(case.classes.index(area.name) + 1 for area in result.areas)])
        return f1_score(truth[scored][::7], names[_truth_and_map(case, result)[1][scored][::7]], average="macro")

    at_start = score(first)
    outline = [
        shapely.geometry.shape(own)
        for own, _ in rasterio.features.shapes(np.uint8(surveyed), surveyed, transform=transform)
    ]
    asked = cropmap.predict(
        first.model,
        case.images,
        boundary=geopandas.GeoDataFrame(geometry=outline, crs=crs),
        out=folder / "asked",
        overwrite=True,
        **case.keywords,
    )
    suggested = geopandas.read_file(asked.review, layer="label_next").get_coordinates().to_numpy()[:ADDED_LABELS]
    rows, cols = np.divmod(rng.choice(np.flatnonzero(surveyed), len(suggested), replace=False), truth.shape[1])
    scores = [at_start]
    for x, y in (transform @ (cols + 0.5, rows + 0.5), suggested.T):
        across, down = (axis.astype(int) for axis in ~transform @ (x, y))
        answers = [case.classes[value - 1] for value in truth[down, across]]
        added = geopandas.GeoDataFrame({"class": answers}, geometry=shapely.points(x, y), crs=crs)
        scores.append(score(_classify(case, [few, added], folder, **options)))
    return scores
