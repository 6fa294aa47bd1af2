import sys
from contextlib import ExitStack

import pytest
from hypothesis import settings
from scenes import make_farm

import cropmap
from cropmap.cli import main

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def farm(tmp_path_factory):
    return make_farm(tmp_path_factory.mktemp("farm"))


@pytest.fixture(scope="session")
def run(farm, tmp_path_factory):
    """A finished run on the farm, for tests that only read it."""
    return cropmap.classify(farm.image, labels=farm.labels, out=tmp_path_factory.mktemp("run"), quick=True)


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line, and returns what it printed. A failure raises SystemExit with the message."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["cropmap", *map(str, arguments)])
        monkeypatch.setenv("COLUMNS", "200")
        try:
            main()
        except SystemExit as end:
            if end.code:
                raise
        return capsys.readouterr().out

    return call
