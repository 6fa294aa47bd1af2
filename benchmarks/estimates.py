"""What is built on a map: area intervals, the review list, and where to label next. Test labels only ever score."""

import geopandas
import numpy as np
import rasterio
import rasterio.features
import shapely
from measuring import Case
from sklearn.metrics import f1_score

import cropmap
from cropmap.validation.areas import StratifiedSample, allocate, points_for

SIMULATED_SAMPLES = 2000
ADDED_LABELS = 60
START_LABELS = {"beet-uav": 60, "carolina-landsat": 120}
SURVEYS = {"beet-uav": 2, "carolina-landsat": 8}


def _truth_and_map(case, result):
    with rasterio.open(case.folder / "test.tif") as test, rasterio.open(result.map) as file:
        return test.read(1), file.read(1), test.transform


def _classify(case, labels, out, **options):
    return cropmap.classify(case.images, labels=labels, out=out, overwrite=True, **case.keywords, **options)


def interval_coverage(folder):
    """The default sample, drawn again and again from a map's densely labelled part."""
    yield "Case", "Points", "Class", "True share", "Intervals that cover it"
    for case in map(Case, ("beet-uav", "carolina-landsat")):
        result = _classify(case, case.labels, folder, method="forest", quick=True)
        truth, mapped, _ = _truth_and_map(case, result)
        in_both = (truth > 0) & (mapped > 0)
        truth = truth[in_both].astype(int) - 1
        mapped = mapped[in_both].astype(int) - 1
        true_areas = np.bincount(truth)

        truth_by_stratum = [truth[mapped == position] for position in np.unique(mapped)]
        sizes = np.array([len(stratum) for stratum in truth_by_stratum])
        points = points_for(sizes / sizes.sum(), users_accuracies=np.full(len(sizes), 0.75), margin=0.03)
        counts = allocate(points, sizes, add_for_rare=True)
        strata = np.arange(len(sizes)).repeat(counts)

        rng = np.random.default_rng(0)
        covered = np.zeros(len(true_areas))
        for _ in range(SIMULATED_SAMPLES):
            drawn = [
                rng.choice(stratum, count, replace=False)
                for stratum, count in zip(truth_by_stratum, counts, strict=True)
            ]
            sample = StratifiedSample(strata, sizes, reference=np.concatenate(drawn), mapped=strata)
            for position, true_area in enumerate(true_areas):
                estimate = sample.area(position)
                covered[position] += abs(estimate.value - true_area) <= estimate.margin
        for name, area, hits in zip(case.classes, true_areas, covered, strict=True):
            yield case.name, counts.sum(), name, f"{area / true_areas.sum():.1%}", f"{hits / SIMULATED_SAMPLES:.1%}"


def review_list(folder):
    yield (
        "Relabelled",
        "Of them, in as many places at the head of the list",
        "Anywhere in the list",
        "Length of the list",
    )
    case = Case("beet-uav")
    rng = np.random.default_rng(0)
    fields = geopandas.read_file(case.labels)
    wrong = rng.permutation(len(fields))[: len(fields) // 10]
    for row in wrong:
        other_classes = [name for name in case.classes if name != fields.loc[row, "class"]]
        fields.loc[row, "class"] = rng.choice(other_classes)
    run = cropmap.train(case.images, labels=fields, out=folder, quick=True)
    listed = geopandas.read_file(run.review, layer="recheck").to_crs(fields.crs)
    hits = listed.intersects(shapely.union_all(fields.geometry[wrong].representative_point()))
    yield len(wrong), hits[: len(wrong)].sum(), hits.sum(), len(listed)


def labelling_next(folder):
    """From a few of the training labels. The test labels of one half answer for the surveyor; the other half scores."""
    yield "Case", "Macro F1 at the start", f"With {ADDED_LABELS} points at random", "At the suggested places", "Wins"
    for name, start in START_LABELS.items():
        scores = np.array([_one_survey(Case(name), start, seed, folder) for seed in range(SURVEYS[name])])
        _, at_random, as_suggested = scores.T
        wins = (as_suggested > at_random).sum()
        yield name, *(f"{mean:.3f}" for mean in scores.mean(axis=0)), f"{wins} of {len(scores)}"


def _one_survey(case, start, seed, folder):
    """Macro F1 at the start, with points added at random, and with points added at the suggested places."""
    options = {"method": "forest", "quick": True, "seed": seed}
    fields = geopandas.read_file(case.labels)[["class", "geometry"]]
    first_labels = fields.sample(start, random_state=seed)
    first = _classify(case, first_labels, folder, **options)
    truth, mapped, transform = _truth_and_map(case, first)
    with rasterio.open(first.map) as file:
        crs = file.crs
    first_labels = first_labels.to_crs(crs)
    width = truth.shape[1]
    in_both = (truth > 0) & (mapped > 0)
    surveyed = in_both & (np.arange(width) < width // 2)
    scored = in_both & ~surveyed

    def score(result):
        _, values, _ = _truth_and_map(case, result)
        test_value_of = np.array([0, *(case.classes.index(area.name) + 1 for area in result.areas)])
        return f1_score(truth[scored][::7], test_value_of[values[scored][::7]], average="macro")

    scores = [score(first)]
    outlines = [
        shapely.geometry.shape(outline)
        for outline, _ in rasterio.features.shapes(np.uint8(surveyed), surveyed, transform=transform)
    ]
    asked = cropmap.predict(
        first.model,
        case.images,
        boundary=geopandas.GeoDataFrame(geometry=outlines, crs=crs),
        out=folder / "asked",
        overwrite=True,
        **case.keywords,
    )
    suggested = geopandas.read_file(asked.review, layer="label_next").get_coordinates().to_numpy()[:ADDED_LABELS]
    random_pixels = np.random.default_rng(seed).choice(np.flatnonzero(surveyed), len(suggested), replace=False)
    random_rows, random_cols = np.divmod(random_pixels, width)
    at_random = transform @ (random_cols + 0.5, random_rows + 0.5)
    for x, y in (at_random, suggested.T):
        cols, rows = (axis.astype(int) for axis in ~transform @ (x, y))
        answers = [case.classes[value - 1] for value in truth[rows, cols]]
        added = geopandas.GeoDataFrame({"class": answers}, geometry=shapely.points(x, y), crs=crs)
        scores.append(score(_classify(case, [first_labels, added], folder, **options)))
    return scores
