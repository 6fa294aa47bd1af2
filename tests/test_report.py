import re
import shutil
import subprocess

import pytest
from scenes import write_labels

import cropmap

BROWSER = shutil.which("chromium")
OFFLINE = [
    *["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--disable-component-update"],
    "--enable-logging=stderr",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
USE_THE_VIEWER = """<script>
const before = parseFloat(byId("classes").style.width);
byId("zoom-in").click();
byId("swipe").value = 60;
byId("swipe").dispatchEvent(new Event("input"));
byId("layer").value = "confidence";
byId("layer").dispatchEvent(new Event("change"));
const growth = Math.round(parseFloat(byId("classes").style.width) / before);
addEventListener("load", () => {
  const asText = byId("classes-legend").innerText.includes("<" + "b>x<" + "/b>");
  const [left, hidden] = [byId("divider").style.left, byId("confidence").hidden];
  document.title = [growth, left, hidden, byId("classes").naturalWidth, asText];
});
</script>"""


def test_the_report_needs_nothing_from_outside(run):
    links = re.findall(r'(?:src|href)="([^"]{0,5})', run.report.read_text(encoding="utf-8"))
    assert set(links) == {"data:"}


@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
def test_the_viewer_zooms_and_swipes_without_errors_and_shows_names_as_text(farm, tmp_path):
    labels = write_labels(tmp_path / "a.gpkg", farm.fields, [crop.replace("maize", "<b>x</b>") for crop in farm.crops])
    run = cropmap.classify(farm.image, labels=labels, out=tmp_path / "run", quick=True)
    page = tmp_path / "page.html"
    page.write_text(run.report.read_text(encoding="utf-8") + USE_THE_VIEWER, encoding="utf-8")
    arguments = [BROWSER, *OFFLINE, f"--user-data-dir={tmp_path}", "--dump-dom", page.as_uri()]
    shown = subprocess.run(arguments, capture_output=True, text=True, timeout=120, check=True)
    assert "<title>2,60%,false,120,true</title>" in shown.stdout
    assert ":CONSOLE" not in shown.stderr
