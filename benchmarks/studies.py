"""Every shipped study on real data, at the effort of --quick."""

import csv

from measuring import CROPMAP, DATA, Case, run

# AlexNet's weights come from another host than the rest, and a third of this study needs them.
UNTRAINED = ["--set", "pretrained=false"]
ONCE = ["--seeds", "1"]
JOBS = {
    "obia-schemes": ("brandenburg-s2", []),
    "patch-sizes": ("beet-uav", []),
    "band-sets": ("brandenburg-s2", []),
    "backbones": ("beet-uav", []),
    "resnet-heads": ("beet-uav", []),
    "preferred-bands": ("brandenburg-s2", ONCE),
    "cf-ablation": ("brandenburg-s2", []),
    "rsmpa": (None, ONCE),
    "rsmpa-parts": (None, []),
    "lcnet": ("carolina-landsat", UNTRAINED),
    "methods": ("brandenburg-s2", []),
}


def all_studies(folder):
    yield "Study", "Variant", "Macro F1", "Spread", "Overall", "Against the best", "Seconds", "The study's wall minutes"
    for name, (case_name, options) in JOBS.items():
        if case_name:
            case = Case(case_name)
            inputs = [*case.images, *case.options, "--labels", case.labels]
        else:
            inputs = [DATA / "chips/eurosat/train"]
        cost = run(*CROPMAP, "study", name, *inputs, *options, "--quick", "-o", folder / name)
        with (folder / name / "results.csv").open(encoding="utf-8-sig") as file:
            for row in csv.DictReader(file):
                figures = (row[key] for key in ("macro_f1_mean", "macro_f1_spread", "overall_accuracy_mean"))
                yield (
                    name,
                    row["variant"],
                    *figures,
                    row["verdict"] or row["failure"],
                    row["seconds"],
                    f"{cost.wall / 60:.1f}",
                )
