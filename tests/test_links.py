"""Images behind signed links, on a server of the test's own."""

import json
import multiprocessing
import traceback
import zipfile
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from satellites import item_of
from scenes import BANDS, write_raster

import cropmap
from cropmap.addresses import without_secrets

SIGNED = "?se=2021-06-16&sig=Made/Up+Token"


class Storage(BaseHTTPRequestHandler):
    """Serves a folder in ranges, logs what is asked for, and refuses what is called private."""

    def do_GET(self):
        name = urlsplit(self.path).path[1:]
        with (self.server.folder / "log").open("a") as log:
            print(name, file=log)
        file = self.server.folder / name
        if "private" in name or not file.is_file():
            self.send_error(403 if "private" in name else 404)
            return
        content = file.read_bytes()
        first, last = map(int, self.headers.get("Range", f"=0-{len(content)}").partition("=")[2].split("-"))
        part = content[first : last + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(part)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


def serve(folder, port):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Storage)
    server.folder = folder
    port.put(server.server_port)
    server.serve_forever()


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    """In another process, because GDAL holds the GIL while it opens a link."""
    folder = tmp_path_factory.mktemp("storage")
    context = multiprocessing.get_context("spawn")
    port = context.Queue()
    server = context.Process(target=serve, args=(folder, port), daemon=True)
    server.start()
    yield folder, f"http://127.0.0.1:{port.get(timeout=60)}"
    server.terminate()


def test_no_output_holds_the_token_and_no_side_file_is_asked_for(farm, storage, tmp_path):
    folder, root = storage
    write_raster(folder / "flight_2026-05-01.tif", farm.values, BANDS)
    link = f"{root}/flight_2026-05-01.tif{SIGNED}"
    assert cropmap.inspect(link).dates == (date(2026, 5, 1),)
    run = cropmap.classify(link, labels=farm.labels, method="forest", quick=True, out=tmp_path)
    assert farm.agreement(run.map) > 0.9
    assert "flight_2026-05-01.tif" in run.report.read_text(encoding="utf-8")
    assert b"Token" not in run.report.read_bytes() + zipfile.ZipFile(run.model).read("manifest.json")
    assert {name for name in (folder / "log").read_text().split() if "flight" in name} == {"flight_2026-05-01.tif"}


@pytest.mark.parametrize(
    ("name", "cause"), [("private.tif", "server refuses"), ("absent.tif", "cannot be fetched"), ("text.tif", "damaged")]
)
def test_an_error_names_its_cause_and_not_the_token(storage, name, cause):
    folder, root = storage
    (folder / "text.tif").write_text("no image")
    with pytest.raises(cropmap.CropmapError, match=cause) as raised:
        cropmap.open(f"{root}/{name}{SIGNED}")
    assert "Token" not in "".join(traceback.format_exception(raised.value))


def test_an_item_may_have_a_signed_link(farm, storage):
    folder, root = storage
    write_raster(folder / "red.tif", farm.values[2:3])
    (folder / "item.json").write_text(json.dumps(item_of("a", "2026-05-01", {"red": {"href": f"red.tif{SIGNED}"}})))
    assert cropmap.open(f"{root}/item.json{SIGNED}").bands == ("red",)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:secret@host/a.tif?sig=a/b.c is gone.", "https://host/a.tif is gone."),
        ("('/vsicurl/https://host/a.tif?sig=x': 403)", "('/vsicurl/https://host/a.tif': 403)"),
        ("Is red@may missing? See https://host/a.", "Is red@may missing? See https://host/a."),
    ],
)
def test_only_secrets_are_taken_out(text, shown):
    assert without_secrets(text) == shown
