"""Chips: accuracy on EuroSAT, the rate of prediction, and the two tuners."""

import json

import numpy as np
import torch
from measuring import COST_HEADINGS, CROPMAP, DATA, Case, cpu_seconds, run

from cropmap.labels.labels import read_labels
from cropmap.learners.nets.devices import mixed_precision
from cropmap.learners.svm import Svm
from cropmap.learners.training_set import gather
from cropmap.learners.tuning import Tuning
from cropmap.mapping.finish_choice import score
from cropmap.mapping.model_file import load_model
from cropmap.mapping.trial import Trial
from cropmap.recipes.loading import load_recipe
from cropmap.tiles.runner import Runner

EUROSAT = DATA / "chips/eurosat"
MANY = 100_000


def whole_jobs(folder):
    yield "Method", "Overall accuracy on `test`", "As reported", *COST_HEADINGS
    for number, method in enumerate(["rsmpa", "rsmpa --quick", "svm", "dense"]):
        out = folder / str(number)
        cost = run(*CROPMAP, "train", EUROSAT / "train", "--method", *method.split(), "-o", out)
        run(*CROPMAP, "predict", out, EUROSAT / "test", "-o", out / "test")
        figures = (json.loads((own / "accuracy.json").read_text())["overall_accuracy"] for own in (out / "test", out))
        yield f"`{method}`", *(f"{figure:.1%}" for figure in figures), *cost.cells


def prediction_rate(folder):
    """The weights do not matter to the time, so they are barely trained."""
    yield "Input, pixels", "Chips", "Chips per CPU-s", "The bare network's", "Share", *COST_HEADINGS
    sources = sorted((EUROSAT / "test").glob("*/*"))
    for side, count in [(96, MANY), (64, MANY // 5)]:
        (chips := folder / f"chips-{side}").mkdir()
        for number in range(count):
            (chips / f"{number}.jpg").symlink_to(sources[number % len(sources)])
        model, settings = folder / f"run-{side}", ["--set", "steps=2", "--set", f"input_size={side}"]
        run(*CROPMAP, "train", EUROSAT / "train", "--quick", *settings, "-o", model)
        bare, cost = _bare_rate(model), run(*CROPMAP, "predict", model, chips, "-o", model / "predicted")
        rate = count / cost.cpu
        yield side, f"{count:,}", f"{rate:.0f}", f"{bare:.0f}", f"{rate / bare:.0%}", *cost.cells


def _bare_rate(model, batches=5):
    network = load_model(model / "model.cropmap").classifiers[0]._network
    images = torch.randn(64, 64, 64, 3).permute(0, 3, 1, 2)
    torch.set_num_threads(1)
    with torch.inference_mode(), mixed_precision(torch.device("cpu")):
        return batches * len(images) / cpu_seconds(lambda: [network.embed(images) for _ in range(batches)])


def tuners(_):
    """An SVM's penalty and kernel, tuned inside each fold's training fields and scored on its held-out ones."""
    yield "Tuner", "Best macro F1 on the fields set aside", "On the fold's held-out fields", "Runs"
    case, runner, learner = Case("brandenburg-s2"), Runner(), Svm()
    with case.open() as scene:
        features = load_recipe("svm").choose_features(scene)[0]
        trial = Trial.draw(scene, read_labels(case.labels, scene.grid), (150, 1), 0, runner).divided(5, 7, runner)
        data = gather(scene, features, trial.samples, 0, runner)
    jobs = [(fold, seed) for fold in trial.folds for seed in range(2)]
    for name in ("marine-predators", "random", "none"):
        tuning = Tuning(tuner=name, space=("c: 0.01 to 1000 log", "gamma: 0.001 to 10 log"), evaluations=36)

        def attempt(job, tuning=tuning):
            (fold, seed), ignore = job, lambda _: None
            tuned, curves = (
                (learner, []) if tuning.tuner == "none" else tuning.tune(learner, data, fold.training, seed, ignore)
            )
            found = tuned.fit(data, fold.training, seed, ignore).predict_samples(data, fold.held_out)
            return curves[0].y[-1] if curves else np.nan, score(found, data.samples[fold.held_out])

        inner, outer = np.mean(list(runner.map("", attempt, jobs)), axis=0)
        yield name, f"{inner:.3f}" if inner == inner else "", f"{outer:.3f}", len(jobs)
