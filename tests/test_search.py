import json
import multiprocessing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from satellites import flat, item_of
from scenes import pixel_box, read_raster, write_raster, write_shapes

import cropmap

DAYS = {"2023-05-01": 5, "2023-05-11": 80, "2023-06-10": 0, "2023-06-20": 10, "2023-07-01": 3, "2023-11-01": 0}


class Catalogue(BaseHTTPRequestHandler):
    """A STAC API with pages of two items. It fails the first request for each page and each part of a file."""

    def do_GET(self):
        if self.path.endswith(".tif"):
            content = (self.server.folder / self.path[1:]).read_bytes()
            first, last = map(int, self.headers.get("Range", f"={0}-{len(content)}").partition("=")[2].split("-"))
            part = content[first : last + 1]
            self._answer(
                part,
                206,
                {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(content)}"},
                (self.path, first),
            )
        elif self.path == "/":
            classes = [f"https://api.stacspec.org/v1.0.0/{name}" for name in ("core", "item-search")]
            link = {"rel": "search", "href": f"{self._root}/search", "method": "POST", "type": "application/geo+json"}
            root = {
                "type": "Catalog",
                "id": "a",
                "description": "",
                "stac_version": "1.0.0",
                "conformsTo": classes,
                "links": [link],
            }
            self._answer(json.dumps(root).encode())
        else:
            self._answer(b"", 404)

    def do_HEAD(self):
        file = self.server.folder / self.path[1:]
        self.send_response(200 if file.is_file() else 404)
        self.send_header("Content-Length", str(file.stat().st_size if file.is_file() else 0))
        self.end_headers()

    def do_POST(self):
        query = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        (first, last), start = query["datetime"].split("/"), query.get("start", 0)
        days = [day for day in DAYS if first[:10] <= day <= last[:10] and query["bbox"][0] < 15.1]
        items = [
            item_of(f"../{day}", day, {"red": {"href": f"{self._root}/{day}.tif"}}, **{"eo:cloud_cover": DAYS[day]})
            for day in days[start : start + 2]
        ]
        more = {"rel": "next", "href": f"{self._root}/search", "method": "POST", "body": query | {"start": start + 2}}
        page = {"type": "FeatureCollection", "features": items, "links": [more] if days[start + 2 :] else []}
        self._answer(json.dumps(page).encode(), fails_once=start)

    def log_message(self, *_):
        pass

    @property
    def _root(self):
        return f"http://127.0.0.1:{self.server.server_port}"

    def _answer(self, body, status=200, headers=None, fails_once=None):
        if fails_once is not None and fails_once not in self.server.failed:
            self.server.failed.add(fails_once)
            body, status, headers = b"", 503, None
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def serve(folder, port):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Catalogue)
    server.folder, server.failed = Path(folder), set()
    port.put(server.server_port)
    server.serve_forever()


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    """In a process of its own, since GDAL may hold the GIL while it waits for an answer."""
    folder, context = tmp_path_factory.mktemp("served"), multiprocessing.get_context("spawn")
    for number, day in enumerate(DAYS):
        write_raster(folder / f"{day}.tif", flat(100 * (number + 1)))
    process = context.Process(target=serve, args=(folder, port := context.Queue()), daemon=True)
    process.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("GDAL_HTTP_RETRY_DELAY", "0.05")
        yield f"http://127.0.0.1:{port.get(timeout=60)}"
    process.terminate()


def test_a_search_pages_and_retries_and_its_folder_is_an_image(catalogue, command, tmp_path):
    boundary, found = write_shapes(tmp_path / "farm.gpkg", [pixel_box(2, 2, 12, 22)]), tmp_path / "items"
    printed = command(
        "search", catalogue, "--boundary", boundary, "--dates", "2023-05/2023-07", "--max-cloud", 20, "-o", found
    )
    assert "Saved 4 items" in printed
    assert len(list(found.iterdir())) == 4
    stack = cropmap.stack(found, boundary=boundary, composite="median", out=tmp_path / "a.tif")
    np.testing.assert_array_equal(read_raster(stack.path), np.full((10, 20), np.median([100, 300, 400, 500])))
    cropmap.search(catalogue, boundary=boundary, dates="2023-11", out=found, overwrite=True)
    assert len(list(found.iterdir())) == 1


def test_no_match_and_no_catalogue_are_explained(catalogue, tmp_path):
    boundary = write_shapes(tmp_path / "farm.gpkg", [pixel_box(2, 2, 12, 22)])
    for address, cause in [
        (catalogue, "no item of sentinel-2-l2a"),
        (f"{catalogue}/lost", "did not answer as a STAC API"),
    ]:
        with pytest.raises(cropmap.CropmapError, match=cause):
            cropmap.search(address, boundary=boundary, dates="2020", out=tmp_path / "items")
    assert not (tmp_path / "items").exists()
