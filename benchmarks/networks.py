"""The patch networks: whole jobs, mapping by segments against a patch for each pixel, and the training loop."""

import time

import numpy as np
import rasterio
import torch
from measuring import COST_HEADINGS, CROPMAP, Case, cpu_seconds, run
from sklearn.metrics import f1_score

from cropmap.labels.labels import read_labels
from cropmap.labels.samples import Samples, draw_samples
from cropmap.learners.nets import patches
from cropmap.learners.nets.devices import mixed_precision, placed
from cropmap.learners.training_set import gather
from cropmap.mapping.mappers import PixelMapper, probabilities_at
from cropmap.mapping.model_file import load_model
from cropmap.recipes.loading import load_recipe
from cropmap.tiles.runner import Runner

JOBS = {"resnet50-ms": "beet-uav", "cf-efficientnet": "brandenburg-s2", "lcnet-27": "carolina-landsat"}
PIXELS_PER_CLASS = (6000, 1500, 1500)


def _classify(case, method, out, *options):
    return run(
        *CROPMAP,
        "classify",
        *case.images,
        *case.options,
        "--labels",
        case.labels,
        "--method",
        method,
        *options,
        "-o",
        out,
    )


def whole_jobs(folder):
    yield "Method", "Case", "Macro F1", *COST_HEADINGS
    for method, name in JOBS.items():
        cost = _classify(case := Case(name), method, folder / method)
        yield f"`{method}`", name, f"{case.score(folder / method)['macro_f1']:.3f}", *cost.cells
    yield from against_every_pixel(Case(JOBS["resnet50-ms"]), folder / "resnet50-ms")


def against_every_pixel(case, out):
    """On a sample of test pixels for each class, weighted back to all of them."""
    with rasterio.open(case.folder / "test.tif") as test, rasterio.open(out / "map.tif") as file:
        truth, mapped = test.read(1), file.read(1)
    rng, members = np.random.default_rng(0), [np.flatnonzero(truth == value) for value in range(1, truth.max() + 1)]
    chosen = np.concatenate(
        [rng.choice(own, n, replace=False) for own, n in zip(members, PIXELS_PER_CLASS, strict=True)]
    )
    weights = np.repeat([len(own) / n for own, n in zip(members, PIXELS_PER_CLASS, strict=True)], PIXELS_PER_CLASS)
    model = load_model(out / "model.cropmap")
    mapper = PixelMapper(model.manifest.recipe, model.manifest.members[0].features, model.classifiers[0])
    with case.open() as scene:
        pixels = Samples(*np.divmod(chosen, truth.shape[1]), 0 * chosen, chosen, weights)
        exact = probabilities_at(scene, [mapper], 0 * chosen, pixels, len(members), Runner()).argmax(axis=0) + 1
        rows, cols = np.mgrid[:32, :32].reshape(2, -1) + np.array(truth.shape)[:, None] // 2
        each = cpu_seconds(lambda: mapper.read_and_predict_at(scene, rows, cols), 2) / len(rows)
    scores = [
        f1_score(truth.flat[chosen], own, average="macro", sample_weight=weights)
        for own in (mapped.flat[chosen], exact)
    ]
    cost = run(*CROPMAP, "predict", out, *case.images, "-o", out / "again")
    yield "`predict` by segments", "sample of test pixels", f"{scores[0]:.3f}", *cost.cells
    yield (
        "a patch for each pixel",
        "the same; time from 1,024 pixels",
        f"{scores[1]:.3f}",
        f"{each * (mapped > 0).sum():,.0f}",
        "",
        "",
    )


def quick_jobs(folder):
    yield "Method, with `--quick` on carolina-landsat", *COST_HEADINGS
    for method in ("resnet50-ms", "cf-efficientnet", "lcnet-27", "lcnet-13", "alexnet-finetune"):
        untrained = ["--set", "pretrained=false"] * method.startswith("alexnet")
        yield (
            f"`{' '.join([method, *untrained])}`",
            *_classify(Case("carolina-landsat"), method, folder / method, "--quick", *untrained).cells,
        )


def training_rates(_):
    yield "Network", "From one tensor, patches per CPU-s", "From the scene", "Ratio"
    for method, steps in (("resnet50-ms", 12), ("cf-efficientnet", 25), ("lcnet-27", 150), ("lcnet-13", 600)):
        yield f"`{method}`", *_training_row(method, steps)


def _training_row(method, steps):
    recipe, case = (
        load_recipe(method, features="bands", settings={"steps": steps, "pretrained": False}),
        Case("beet-uav"),
    )
    with case.open() as scene:
        samples, _ = draw_samples(scene, read_labels(case.labels, scene.grid), Runner(), 3000)
        data = gather(scene, recipe.choose_features(scene)[0], samples, recipe.learner.halo, Runner())
    learner, stamps = recipe.learner, []
    learner.fit(data, np.arange(len(samples)), 0, lambda _: stamps.append(time.process_time()))
    device = torch.device("cpu")
    network = placed(patches.PatchLayers(learner, 3, 3), device).train()
    images = torch.randn(learner.batch, learner.patch, learner.patch, 3).permute(0, 3, 1, 2)
    targets, kind = (
        torch.arange(learner.batch) % 3,
        torch.optim.SGD if learner.optimiser == "sgd" else torch.optim.AdamW,
    )
    optimiser, bare = (
        kind(network.parameters(), 1e-4, fused=True, **({"momentum": 0.9} if kind is torch.optim.SGD else {})),
        [],
    )
    for _ in range(steps):
        optimiser.zero_grad()
        with mixed_precision(device):
            outputs = network(images)
        scores = outputs if isinstance(outputs, tuple) else [outputs]
        sum(torch.nn.functional.cross_entropy(own.float(), targets) for own in scores).backward()
        optimiser.step()
        bare.append(time.process_time())
    theirs, own = (learner.batch / np.median(np.diff(times)) for times in (bare, stamps))
    return f"{theirs:,.0f}", f"{own:,.0f}", f"{own / theirs:.0%}"
