"""Runs cropmap and the installed peers side by side, and prints the tables of docs/benchmarks.md.

python benchmarks [SUITE...]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import cases
import chips
import estimates
import kernels
import networks
import satellites
import scale
import segmentation
import studies
import waiting
from measuring import DATA

SUITES = {
    "cases": cases.whole_jobs,
    "single": cases.single_methods,
    "start": waiting.start_up,
    "refit": waiting.refitting,
    "forest": kernels.forest_prediction,
    "features": kernels.object_features,
    "segment": segmentation.against_grass,
    "large": segmentation.large_rasters,
    "texture": satellites.window_texture_against_grass,
    "median": satellites.medians,
    "composite": satellites.growing_composites,
    "select": satellites.selection,
    "networks": networks.whole_jobs,
    "quick": networks.quick_jobs,
    "training": networks.training_rates,
    "chips": chips.whole_jobs,
    "chip-rate": chips.prediction_rate,
    "tuners": chips.tuners,
    "studies": studies.all_studies,
    "coverage": estimates.interval_coverage,
    "review": estimates.review_list,
    "label-next": estimates.labelling_next,
    "gigapixel": scale.gigapixel,
    "workers": scale.workers_and_strips,
    "commands": scale.every_command,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
    chosen = parser.parse_args().suites or list(SUITES)
    if unknown := set(chosen) - set(SUITES):
        parser.error(f"unknown suite {', '.join(unknown)}")
    if not (DATA / "cases").is_dir():
        sys.exit(f"There are no cases in {DATA}. Set CROPMAP_DATA to the folder that holds them.")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            rows = SUITES[name](Path(folder))
            headings = next(rows)
            print(f"\n## {name}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
            for row in rows:
                print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
