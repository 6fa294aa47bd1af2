import copy
import itertools
import json
import pickle

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from scenes import BANDS, DATA, needs_data, read_raster, write_labels
from torch import nn

import cropmap
from cropmap.labels.samples import Samples
from cropmap.learners.base import Workplace
from cropmap.learners.fitting import fit_classifier
from cropmap.learners.surroundings import Surroundings
from cropmap.learners.training_set import TrainingSet
from cropmap.model.file import load_model
from cropmap.nets import patches
from cropmap.nets.augmenting import IGNORED, augment
from cropmap.nets.backbones import build_backbone, load_pretrained
from cropmap.nets.devices import choose_device, mixed_precision, ready_to_train
from cropmap.nets.folding import fold_batch_norms
from cropmap.nets.patch_layers import PatchLayers
from cropmap.nets.training import _loss
from cropmap.recipes.networks import BACKBONES, PatchNet, UNet
from cropmap.tiles.journal import Journal
from cropmap.tiles.runner import Runner

SMALL = {"method": "lcnet-13", "settings": {"steps": 60, "folds": 2}}


def layers(features=5, **settings):
    torch.manual_seed(0)
    return PatchLayers(PatchNet(**settings), features, 3)


@pytest.mark.parametrize(
    ("network", "count"), [("darknet-53", 40_588_579), ("efficientnet-b0", 4_011_967), ("resnet-50", 23_520_451)]
)
def test_parameter_counts_are_the_papers(network, count):
    assert sum(weights.numel() for weights in layers(network=network).parameters()) == count


@pytest.mark.parametrize("network", [*BACKBONES, "lcnet-27", "lcnet-13", "resnetv2_50"])
def test_every_backbone_gives_the_same_scores_with_its_batch_norms_folded(network):
    built = layers(network=network, patch=65)
    images = torch.randn(4, 5, 65, 65)
    with torch.no_grad():
        for norm in (layer for layer in built.modules() if isinstance(layer, nn.BatchNorm2d)):
            norm.running_mean.normal_(0, 0.1)
            norm.weight.uniform_(0.5, 1)
            norm.bias.normal_(0, 0.1)
        before = built.eval()(images)
    fold_batch_norms(built, images[:1])
    torch.testing.assert_close(built(images), before, rtol=1e-3, atol=1e-4)
    if network in ("resnet-50", "efficientnet-b0", "darknet-53"):
        assert not any(isinstance(layer, nn.BatchNorm2d) for layer in built.modules())


HEADS = [
    dict.fromkeys(modules, True)
    for count in (1, 2, 3)
    for modules in itertools.combinations(["batch_norm", "pyramid", "hidden"], count)
]
MIAO = [{"fgmf": True}, {"cgar": True}, {"fgmf": True, "cgar": True}]


@pytest.mark.parametrize("modules", HEADS + MIAO, ids="+".join)
def test_every_added_module_receives_gradient_and_changes_the_output(modules):
    network = "efficientnet-b0" if modules in MIAO else "resnet-18"
    built = layers(network=network, patch=64, dropout=0, **modules).train()
    images = torch.randn(4, 5, 64, 64)

    def scores():
        outputs = built(images)
        return outputs[0] if isinstance(outputs, tuple) else outputs

    before = scores()
    before.square().sum().backward()
    added = {name: value for name, value in built.named_parameters() if not name.startswith(("backbone", "classify"))}
    assert len(added) >= 2 * len(modules)
    assert all(parameter.grad.any() for name, parameter in added.items() if not name.endswith("bias"))
    for name, parameter in added.items():
        if name.endswith("weight"):
            with torch.no_grad():
                parameter += torch.randn_like(parameter)
                after = scores()
            assert not torch.allclose(before, after), name
            before = after


@pytest.mark.parametrize(("network", "patch"), [*itertools.product(["lcnet-27", "lcnet-13"], [3, 9])])
def test_lcnets_end_in_maps_of_six_by_six(network, patch):
    built = layers(network=network, patch=patch)
    assert built.backbone[:-3](torch.zeros(1, 5, *[int(network[-2:])] * 2)).shape == (1, 64, 6, 6)
    assert built.eval()(torch.zeros(2, 5, patch, patch)).shape == (2, 3)


@pytest.mark.parametrize("network", ["alexnet", "resnet-18"])
def test_weights_from_a_file_follow_the_bands_names(tmp_path, network):
    if network == "alexnet":
        source = torchvision.models.alexnet()
        path = tmp_path / "alexnet.pth"
        torch.save(source.state_dict(), path)
        source.classifier[6] = nn.Identity()
    else:
        source = timm.create_model("resnet18", num_classes=0)
        path = tmp_path / "resnet.safetensors"
        safetensors.torch.save_file(source.state_dict(), path)
    settings = PatchNet(network=network, weights=str(path))
    colour = torch.randn(2, 3, 64, 64)
    ours = build_backbone(settings, 3).eval()
    load_pretrained(ours, settings, ["blue", "green", "red"])
    torch.testing.assert_close(ours(colour.flip(1)), source.eval()(colour), rtol=1e-3, atol=1e-4)
    ours = build_backbone(settings, 5).eval()
    load_pretrained(ours, settings, BANDS)
    torch.testing.assert_close(ours(colour[:, [0] * 5]), source(colour[:, [0] * 3]), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "alexnet-finetune", "settings": {"weights": "lost.pth"}}, "cannot be had from lost.pth"),
        ({"method": "timm:resnet19"}, "no network 'resnet19'"),
        ({"method": "alexnet", "settings": {"patch": 9}}, "input_size"),
        ({"method": "patch-net", "settings": {"network": "hf-hub:some/model"}}, "not valid"),
        ({"method": "lcnet-13", "device": "cuda:7"}, "not available"),
        ({"method": "lcnet-13", "settings": {"pretrained": True}}, "no pretrained"),
    ],
)
def test_a_network_that_cannot_be_had_stops_the_run(farm, tmp_path, options, cause):
    with pytest.raises(cropmap.CropmapError, match=cause):
        cropmap.train(farm.image, labels=farm.labels, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_augmenting_moves_pixels_and_their_classes_together():
    targets = np.tile(np.kron(np.random.default_rng(0).integers(3, size=(3, 3)), np.ones((16, 16), int)), (8, 1, 1))
    settings = PatchNet(rotation=30, blur=1, jitter=0)
    images, moved = augment(settings, np.float32(targets[..., None] + 1), targets.copy(), np.random.default_rng(0))
    assert np.mean(np.rint(images[..., 0]) == moved + 1, where=moved != IGNORED) > 0.9
    assert np.mean(moved == targets) < 0.7


def test_the_focal_loss_follows_its_formula():
    scores = torch.tensor([[0.9, 0.1], [0.7, 0.3], [0.5, 0.5]]).log()
    weights = torch.tensor([1.0, 4.0])
    expected = -(0.1**2 * np.log(0.9) + 4 * 0.7**2 * np.log(0.3)) / 2
    assert _loss(scores, np.array([0, 1, IGNORED]), weights, focal=True).item() == pytest.approx(expected)


def one_block():
    """A scene of 16 x 16 pixels, each a sample, whose class is the sign of its first feature."""
    image = np.random.default_rng(0).normal(size=(16, 16, 3)).astype(np.float32)
    numbers = np.arange(256)
    rows, cols = np.divmod(numbers, 16)
    classes = (image[rows, cols, 0] > 0).astype(int)
    values = np.stack([np.full_like(image, np.nan), image])
    sample_numbers = np.stack([np.full(256, -1), numbers]).reshape(2, 16, 16, 1).astype(np.int32)
    surroundings = Surroundings(np.ones((1, 1), np.int32), values, sample_numbers)
    samples = Samples(rows, cols, classes, numbers, np.ones(256))
    return TrainingSet(samples, np.ascontiguousarray(image[rows, cols].T), surroundings)


TINY = [
    UNet(widths=(4, 4, 4, 4), steps=6, batch=4),
    PatchNet(network="dense", patch=3, steps=6, patience=20, head={"kind": "linear"}),
]


@pytest.mark.parametrize("learner", TINY, ids=["unet", "patch-net"])
def test_a_fit_resumes_from_the_journal_to_the_very_same_weights(tmp_path, learner):
    data = one_block()
    rows = np.arange(256)
    workplace = Workplace("cpu", Journal(tmp_path))
    unbroken = fit_classifier(learner, data, rows, seed=0, workplace=workplace)

    def interrupt(share):
        if share >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_classifier(learner, data, rows, seed=0, tick=interrupt, workplace=workplace)
    assert [path.suffix for path in tmp_path.iterdir()] == [".record"]
    shares = []
    resumed = fit_classifier(learner, data, rows, seed=0, tick=shares.append, workplace=workplace)
    assert shares[0] == 4 / 6
    np.testing.assert_equal(dict(resumed.arrays), dict(unbroken.arrays))
    assert resumed.findings.curves == unbroken.findings.curves

    shares.clear()
    fit_classifier(learner, data, rows, seed=1, tick=shares.append, workplace=workplace)
    assert shares[0] == 1 / 6


@pytest.mark.parametrize("learner", TINY, ids=["unet", "patch-net"])
def test_a_network_predicts_the_same_after_pickling(learner):
    data = one_block()
    rows = np.arange(256)
    fitted = fit_classifier(learner, data, rows, seed=0)
    unpickled = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(unpickled.predict_samples(data, rows), fitted.predict_samples(data, rows))


def test_a_missing_device_is_named_as_a_keyword():
    with pytest.raises(cropmap.CropmapError, match='`device="cuda:99"` is not available'):
        choose_device("cuda:99")


def test_an_interrupted_run_resumes_to_the_very_same_model(farm, tmp_path):
    options = {"labels": farm.labels, "workers": 1, **SMALL}
    unbroken = cropmap.train(farm.image, out=tmp_path / "unbroken", **options)
    ticks = []

    def interrupt(stage, done, total):
        if stage.startswith("Training") and done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cropmap.train(farm.image, out=tmp_path / "run", progress=interrupt, **options)
    resumed = cropmap.train(farm.image, out=tmp_path / "run", progress=lambda *tick: ticks.append(tick), **options)
    assert next(done for stage, done, _ in ticks if stage.startswith("Training") and done) > 0.5
    np.testing.assert_equal(
        *(dict(load_model(run.model)[0].blend.members[0].classifier.arrays) for run in (unbroken, resumed))
    )
    assert not (tmp_path / "run/.checkpoints").exists()


def test_early_stopping_keeps_the_best_weights_where_there_is_nothing_to_learn(farm, tmp_path):
    labels = write_labels(tmp_path / "a.gpkg", farm.fields, np.random.default_rng(0).permutation(farm.crops))
    settings = {
        "steps": 400,
        "folds": 2,
        "patience": 2,
        "optimiser": "adam",
        "learning_rate": 0.003,
        "schedule": "constant",
    }
    run = cropmap.train(farm.image, labels=labels, method="lcnet-13", settings=settings, out=tmp_path / "run")
    training, _, checks, _ = load_model(run.model)[1].tuning
    assert checks.marks == [checks.x[np.argmin(checks.y)]] == [training.x[-1] - 40]
    assert "Loss on the fields set aside" in run.report.read_text(encoding="utf-8")


def test_a_large_scene_takes_few_patches_for_nearly_the_same_map(farm, tmp_path, monkeypatch):
    exact = cropmap.classify(farm.image, labels=farm.labels, out=tmp_path / "exact", **SMALL)
    options = copy.deepcopy(SMALL)
    options["settings"]["patch_budget"] = 500
    sampled = cropmap.classify(farm.image, labels=farm.labels, out=tmp_path / "sampled", **options)
    assert (exact.segments, sampled.segments.name) == (None, "segments.tif")
    assert farm.agreement(sampled.map) >= farm.agreement(exact.map) > 0.9
    asked = []
    predict_image = patches.PatchClassifier.predict_image

    def counting(classifier, values, wanted):
        asked.append(wanted.sum())
        return predict_image(classifier, values, wanted)

    monkeypatch.setattr(patches.PatchClassifier, "predict_image", counting)
    again = cropmap.predict(sampled.model, farm.image, out=tmp_path / "again")
    np.testing.assert_array_equal(read_raster(again.map), read_raster(sampled.map))
    assert sum(asked) < 500


@needs_data
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("lcnet-27", "steps=80"),
        ("lcnet-13", "steps=80 loss=focal balanced=false"),
        ("cf-efficientnet", "steps=80 batch=32 input_size=0 patch=16"),
        ("resnet50-ms", "steps=30 batch=24"),
        ("alexnet-svm", "steps=5 batch=16 pretrained=false"),
    ],
)
def test_each_network_learns_a_real_scene_and_its_model_maps_it_again(command, tmp_path, method, settings):
    folder = DATA / "scenes/amazon-landsat5"
    changes = []
    for setting in [*settings.split(), "patch_budget=500", "tested_folds=1"]:
        changes += ["--set", setting]
    command(
        "classify", folder, "--labels", folder / "labels.gpkg", "--method", method, "--quick", *changes, "-o", tmp_path
    )
    assert json.loads((tmp_path / "accuracy.json").read_text())["kappa"] > 0.6
    again = cropmap.predict(tmp_path, folder, out=tmp_path / "again")
    np.testing.assert_array_equal(read_raster(again.map), read_raster(tmp_path / "map.tif"))


@pytest.mark.parametrize(("size", "groups"), [(3, 1), (3, 96), (5, 1), (7, 96)])
def test_a_strided_convolution_of_one_pixel_learns_only_its_middle_weight(size, groups):
    device = torch.device("cpu")
    layer = nn.Conv2d(96, 96, size, stride=2, padding=size // 2, groups=groups)
    pixels = torch.randn(32, 96, 1, 1, generator=torch.Generator().manual_seed(0))
    expected = layer(pixels).detach()
    ready_to_train(layer, device)
    for _ in range(6):
        # Freed at once, so that any memory that PyTorch forgets to clear holds NaN.
        [torch.full((length,), torch.nan) for length in (1000, 10_000, 83_000, 230_400, 500_000)]
        layer.zero_grad()
        with mixed_precision(device):
            outputs = layer(pixels).float()
        outputs.square().sum().backward()
        torch.testing.assert_close(outputs, expected, atol=0.05, rtol=0.05)
        assert layer.weight.grad.abs().sum(dim=(0, 1)).count_nonzero() == 1


def test_apples_gpu_is_used_only_when_asked_for_and_by_one_worker(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (choose_device("auto").type, choose_device("mps").type) == ("cpu", "mps")
    assert Runner(workers=4, device="mps").workers == 1
