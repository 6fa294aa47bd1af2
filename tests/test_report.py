import re
import shutil
import subprocess

import pytest

BROWSER = shutil.which("chromium")
OFFLINE = "--headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update"
USE_THE_VIEWER = """<script>
const before = parseFloat(byId("classes").style.width);
byId("zoom-in").click();
byId("swipe").value = 60;
byId("swipe").dispatchEvent(new Event("input"));
byId("layer").value = "confidence";
byId("layer").dispatchEvent(new Event("change"));
const growth = Math.round(parseFloat(byId("classes").style.width) / before);
addEventListener("load", () => {
  document.title = [growth, byId("divider").style.left, byId("confidence").hidden, byId("classes").naturalWidth];
});
</script>"""


def test_the_report_needs_nothing_from_outside(run):
    links = re.findall(r'(?:src|href)="([^"]{0,5})', run.report.read_text(encoding="utf-8"))
    assert set(links) == {"data:"}


@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
def test_the_viewer_zooms_swipes_and_switches_layers(run, tmp_path):
    page = tmp_path / "page.html"
    page.write_text(run.report.read_text(encoding="utf-8") + USE_THE_VIEWER, encoding="utf-8")
    arguments = [BROWSER, *OFFLINE.split(), f"--user-data-dir={tmp_path}", "--dump-dom", page.as_uri()]
    shown = subprocess.run(arguments, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>2,60%,false,120</title>" in shown
