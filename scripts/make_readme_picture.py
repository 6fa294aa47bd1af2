"""Draws docs/demo.png: the demo scene beside the map that `cropmap demo` makes of it."""

import tempfile
from pathlib import Path

import rasterio
from PIL import Image, ImageDraw, ImageFont

import cropmap
from cropmap.commands.demo import IMAGE
from cropmap.scene.display import stretched
from cropmap.scene.opening import open_scene

SIDE = 290
GAP = 12

page = Image.new("RGB", (2 * SIDE + 2 * GAP + 220, SIDE), "white")
with open_scene(IMAGE) as scene:
    imagery = Image.fromarray(stretched(scene.read(scene.grid.window, ["nir", "red", "green"])))
with tempfile.TemporaryDirectory() as folder:
    result = cropmap.demo(folder)
    with rasterio.open(result.map) as file:
        colours = file.colormap(1)
        mapped = Image.fromarray(file.read(1))
mapped.putpalette([channel for value in range(256) for channel in colours[value][:3]])
for place, picture in enumerate([imagery, mapped]):
    page.paste(picture.resize((SIDE, SIDE), Image.Resampling.NEAREST), (place * (SIDE + GAP), 0))
pen = ImageDraw.Draw(page)
left = 2 * (SIDE + GAP)
for line, area in enumerate(sorted(result.areas, key=lambda area: -area.pixels)):
    top = 60 + 30 * line
    pen.rounded_rectangle((left, top, left + 16, top + 16), 3, colours[area.value][:3])
    pen.text((left + 26, top), f"{area.name}, {area.hectares:.0f} ha", "black", ImageFont.load_default(15))
page.save(Path(__file__).parents[1] / "docs" / "demo.png", optimize=True)
