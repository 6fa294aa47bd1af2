"""The patch networks: whole jobs, mapping by segments against a patch for each pixel, and the training loop."""

import time

import numpy as np
import rasterio
import torch
from measuring import COST_HEADINGS, CROPMAP, Case, cpu_seconds, run
from sklearn.metrics import f1_score

from cropmap.labels.labels import read_labels
from cropmap.labels.samples import Samples, draw_samples
from cropmap.learners.fitting import fit_classifier
from cropmap.learners.training_set import gather
from cropmap.model.file import load_model
from cropmap.nets.devices import mixed_precision, placed
from cropmap.nets.patch_layers import PatchLayers
from cropmap.recipes.loading import MethodOptions, load_recipe
from cropmap.tiles.runner import Runner
from cropmap.training.extractors import features_of
from cropmap.units.mapper import probabilities_at
from cropmap.units.pixel_mapper import PixelMapper

JOBS = {"resnet50-ms": "beet-uav", "cf-efficientnet": "brandenburg-s2", "lcnet-27": "carolina-landsat"}
PIXELS_PER_CLASS = (6000, 1500, 1500)


def _classify(case, method, out, *options):
    inputs = [*case.images, *case.options, "--labels", case.labels]
    return run(*CROPMAP, "classify", *inputs, "--method", method, *options, "-o", out)


def whole_jobs(folder):
    yield "Method", "Case", "Macro F1", *COST_HEADINGS
    for method, name in JOBS.items():
        case = Case(name)
        cost = _classify(case, method, folder / method)
        yield f"`{method}`", name, f"{case.score(folder / method)['macro_f1']:.3f}", *cost.cells
    yield from against_every_pixel(Case(JOBS["resnet50-ms"]), folder / "resnet50-ms")


def against_every_pixel(case, out):
    """On a sample of test pixels for each class, weighted back to all of them."""
    with rasterio.open(case.folder / "test.tif") as test, rasterio.open(out / "map.tif") as file:
        truth = test.read(1)
        mapped = file.read(1)
    class_count = len(PIXELS_PER_CLASS)
    pixels_by_class = [np.flatnonzero(truth == value) for value in range(1, truth.max() + 1)]
    rng = np.random.default_rng(0)
    drawn = []
    class_weights = []
    for pixels, count in zip(pixels_by_class, PIXELS_PER_CLASS, strict=True):
        drawn.append(rng.choice(pixels, count, replace=False))
        class_weights.append(len(pixels) / count)
    chosen = np.concatenate(drawn)
    weights = np.repeat(class_weights, PIXELS_PER_CLASS)
    rows, cols = np.divmod(chosen, truth.shape[1])
    samples = Samples(rows, cols, classes=np.zeros_like(chosen), fields=chosen, weights=weights)

    model, _ = load_model(out / "model.cropmap")
    fitted = model.blend.members[0]
    mapper = PixelMapper(fitted.member, fitted.features, fitted.classifier)
    with case.open() as scene:
        by_pixel = probabilities_at(scene, [mapper], samples, class_count, Runner()).argmax(axis=0) + 1
        timed_rows, timed_cols = np.mgrid[:32, :32].reshape(2, -1) + np.array(truth.shape)[:, None] // 2
        seconds = cpu_seconds(lambda: mapper.read_and_predict_at(scene, timed_rows, timed_cols), repeats=2)
    seconds_for_scene = seconds / len(timed_rows) * (mapped > 0).sum()

    def macro_f1(classes):
        return f"{f1_score(truth.flat[chosen], classes, average='macro', sample_weight=weights):.3f}"

    cost = run(*CROPMAP, "predict", out, *case.images, "-o", out / "again")
    yield "`predict` by segments", "sample of test pixels", macro_f1(mapped.flat[chosen]), *cost.cells
    yield (
        "a patch for each pixel",
        "the same; time from 1,024 pixels",
        macro_f1(by_pixel),
        f"{seconds_for_scene:,.0f}",
        "",
        "",
    )


def quick_jobs(folder):
    yield "Method, with `--quick` on carolina-landsat", *COST_HEADINGS
    for method in ("resnet50-ms", "cf-efficientnet", "lcnet-27", "lcnet-13", "alexnet-finetune"):
        options = ["--set", "pretrained=false"] if method.startswith("alexnet") else []
        cost = _classify(Case("carolina-landsat"), method, folder / method, "--quick", *options)
        yield f"`{' '.join([method, *options])}`", *cost.cells


def training_rates(_):
    yield "Network", "From one tensor, patches per CPU-s", "From the scene", "Ratio"
    for method, steps in (("resnet50-ms", 12), ("cf-efficientnet", 25), ("lcnet-27", 150), ("lcnet-13", 600)):
        yield f"`{method}`", *_training_row(method, steps)


def _training_row(method, steps):
    options = MethodOptions(features="bands", settings={"steps": steps, "pretrained": False})
    member = load_recipe(method, options).members[0]
    scene_rate = _patches_per_second(member.learner, _step_times_from_scene(member))
    tensor_rate = _patches_per_second(member.learner, _step_times_from_tensor(member.learner, steps))
    return f"{tensor_rate:,.0f}", f"{scene_rate:,.0f}", f"{scene_rate / tensor_rate:.0%}"


def _patches_per_second(learner, step_times):
    return learner.batch / np.median(np.diff(step_times))


def _step_times_from_scene(member):
    """The CPU clock at each step of cropmap's training."""
    case = Case("beet-uav")
    with case.open() as scene:
        samples, _ = draw_samples(scene, read_labels(case.labels, scene), Runner(), per_class=3000)
        features, _ = features_of(member, scene)
        data = gather(scene, features, samples, member.learner.halo, Runner())
    step_times = []
    rows = np.arange(len(samples))
    fit_classifier(member.learner, data, rows, seed=0, tick=lambda _: step_times.append(time.process_time()))
    return step_times


def _step_times_from_tensor(learner, steps):
    """The CPU clock at each step of a bare loop over one batch."""
    device = torch.device("cpu")
    network = placed(PatchLayers(learner, features=3, classes=3), device).train()
    images = torch.randn(learner.batch, learner.patch, learner.patch, 3).permute(0, 3, 1, 2)
    targets = torch.arange(learner.batch) % 3
    if learner.optimiser == "sgd":
        optimiser = torch.optim.SGD(network.parameters(), lr=1e-4, momentum=0.9, fused=True)
    else:
        optimiser = torch.optim.AdamW(network.parameters(), lr=1e-4, fused=True)
    step_times = []
    for _ in range(steps):
        optimiser.zero_grad()
        with mixed_precision(device):
            outputs = network(images)
        scores_by_head = outputs if isinstance(outputs, tuple) else [outputs]
        loss = sum(torch.nn.functional.cross_entropy(scores.float(), targets) for scores in scores_by_head)
        loss.backward()
        optimiser.step()
        step_times.append(time.process_time())
    return step_times
