"""Chips: accuracy on EuroSAT, the rate of prediction, and the two tuners."""

import json
from functools import partial

import numpy as np
import torch
from measuring import COST_HEADINGS, CROPMAP, DATA, Case, cpu_seconds, run

from cropmap.labels.labels import read_labels
from cropmap.learners.fitting import fit_classifier
from cropmap.learners.training_set import gather
from cropmap.learners.tuning import tune
from cropmap.model.file import load_model
from cropmap.nets.devices import mixed_precision
from cropmap.recipes.learners import Svm
from cropmap.recipes.loading import load_recipe
from cropmap.recipes.tuning import Tuning
from cropmap.tiles.runner import Runner
from cropmap.training.dataset import Dataset
from cropmap.training.finish_choice import score

EUROSAT = DATA / "chips/eurosat"
MANY = 100_000


def whole_jobs(folder):
    yield "Method", "Overall accuracy on `test`", "As reported", *COST_HEADINGS
    for number, method in enumerate(["rsmpa", "rsmpa --quick", "svm", "dense"]):
        out = folder / str(number)
        cost = run(*CROPMAP, "train", EUROSAT / "train", "--method", *method.split(), "-o", out)
        run(*CROPMAP, "predict", out, EUROSAT / "test", "-o", out / "test")
        yield f"`{method}`", _overall_accuracy(out / "test"), _overall_accuracy(out), *cost.cells


def _overall_accuracy(out):
    accuracy = json.loads((out / "accuracy.json").read_text())
    return f"{accuracy['overall_accuracy']:.1%}"


def prediction_rate(folder):
    """The weights do not matter to the time, so they are barely trained."""
    yield "Input, pixels", "Chips", "Chips per CPU-s", "The bare network's", "Share", *COST_HEADINGS
    sources = sorted((EUROSAT / "test").glob("*/*"))
    for side, count in [(96, MANY), (64, MANY // 5)]:
        chips = folder / f"chips-{side}"
        chips.mkdir()
        for number in range(count):
            (chips / f"{number}.jpg").symlink_to(sources[number % len(sources)])
        model = folder / f"run-{side}"
        settings = ["--set", "steps=2", "--set", f"input_size={side}"]
        run(*CROPMAP, "train", EUROSAT / "train", "--quick", *settings, "-o", model)
        bare_rate = _bare_rate(model)
        cost = run(*CROPMAP, "predict", model, chips, "-o", model / "predicted")
        rate = count / cost.cpu
        yield side, f"{count:,}", f"{rate:.0f}", f"{bare_rate:.0f}", f"{rate / bare_rate:.0%}", *cost.cells


def _bare_rate(run_folder, batches=5):
    model, _ = load_model(run_folder / "model.cropmap")
    network = model.blend.members[0].classifier._network
    images = torch.randn(64, 64, 64, 3).permute(0, 3, 1, 2)
    torch.set_num_threads(1)
    with torch.inference_mode(), mixed_precision(torch.device("cpu")):
        return batches * len(images) / cpu_seconds(lambda: [network.embed(images) for _ in range(batches)])


def tuners(_):
    """An SVM's penalty and kernel, tuned inside each fold's training fields and scored on its held-out ones."""
    yield "Tuner", "Best macro F1 on the fields set aside", "On the fold's held-out fields", "Runs"
    case = Case("brandenburg-s2")
    runner = Runner()
    member = load_recipe("svm").members[0]
    with case.open() as scene:
        dataset = Dataset.build(scene, read_labels(case.labels, scene), [member], runner, folds=5, draw=(150, 1))
        data = gather(dataset.scene, dataset.features_for(member), dataset.samples, halo=0, runner=runner)
        jobs = [(fold, seed) for fold in dataset.folds for seed in range(2)]
    for tuner in ("marine-predators", "random", "none"):
        tuning = Tuning(tuner=tuner, space=("c: 0.01 to 1000 log", "gamma: 0.001 to 10 log"), evaluations=36)
        scores = list(runner.map("", partial(_tuned_scores, tuning, data), jobs))
        set_aside, held_out = np.mean(scores, axis=0)
        yield tuner, "" if np.isnan(set_aside) else f"{set_aside:.3f}", f"{held_out:.3f}", len(jobs)


def _tuned_scores(tuning, data, job):
    """Macro F1 on the fields that the tuner set aside, NaN without a search; and on the fold's held-out fields."""
    fold, seed = job
    learner = Svm()
    curves = []
    if tuning.tuner != "none":
        learner, curves = tune(tuning, learner, data, fold.training, seed)
    set_aside = curves[0].y[-1] if curves else np.nan
    classifier = fit_classifier(learner, data, fold.training, seed)
    probabilities = classifier.predict_samples(data, fold.held_out)
    return set_aside, score(probabilities, data.samples[fold.held_out])
