const byId = (id) => document.getElementById(id);
const viewer = byId("viewer");
const width = Number(viewer.dataset.width);
const height = Number(viewer.dataset.height);
const metres = Number(viewer.dataset.metres);
// The view is kept in fractions of the picture, so that it survives resizing and printing.
const view = { zoom: 1, x: 0.5, y: 0.5 };
const scale = () => view.zoom * Math.min(viewer.clientWidth / width, viewer.clientHeight / height);

function draw() {
  view.x = Math.min(Math.max(view.x, 0), 1);
  view.y = Math.min(Math.max(view.y, 0), 1);
  const across = (100 * width * scale()) / viewer.clientWidth;
  const down = (100 * height * scale()) / viewer.clientHeight;
  for (const picture of viewer.querySelectorAll("img")) {
    Object.assign(picture.style, {
      width: `${across}%`,
      height: `${down}%`,
      left: `${50 - view.x * across}%`,
      top: `${50 - view.y * down}%`,
      imageRendering: scale() > 1.5 ? "pixelated" : "auto",
    });
  }
  byId("overlay").style.clipPath = `inset(0 0 0 ${byId("swipe").value}%)`;
  byId("divider").style.left = `${byId("swipe").value}%`;
  if (metres) drawScaleBar(metres / scale());
}

function drawScaleBar(metresPerPixel) {
  const most = 140 * metresPerPixel;
  const power = 10 ** Math.floor(Math.log10(most));
  const length = Number(([5, 2, 1].find((factor) => factor * power <= most) * power).toPrecision(1));
  const bar = byId("scale");
  bar.hidden = false;
  bar.style.width = `${(100 * length) / metresPerPixel / viewer.clientWidth}%`;
  bar.textContent = length >= 1000 ? `${length / 1000} km` : `${length} m`;
}

function zoom(factor, event) {
  const box = viewer.getBoundingClientRect();
  const dx = event ? event.clientX - box.left - box.width / 2 : 0;
  const dy = event ? event.clientY - box.top - box.height / 2 : 0;
  const before = scale();
  view.zoom = Math.min(Math.max(view.zoom * factor, 1), 64);
  view.x += (dx / width) * (1 / before - 1 / scale());
  view.y += (dy / height) * (1 / before - 1 / scale());
  draw();
}

viewer.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(event.deltaY < 0 ? 1.25 : 0.8, event);
}, { passive: false });
viewer.addEventListener("dblclick", (event) => zoom(2, event));
viewer.addEventListener("pointerdown", (event) => {
  viewer.setPointerCapture(event.pointerId);
  const swiping = event.target === byId("divider");
  viewer.onpointermove = (move) => {
    if (swiping) {
      byId("swipe").value = (100 * (move.clientX - viewer.getBoundingClientRect().left)) / viewer.clientWidth;
    } else {
      view.x -= move.movementX / (width * scale());
      view.y -= move.movementY / (height * scale());
    }
    draw();
  };
});
viewer.addEventListener("lostpointercapture", () => { viewer.onpointermove = null; });
byId("swipe").addEventListener("input", draw);
byId("zoom-in").addEventListener("click", () => zoom(2));
byId("zoom-out").addEventListener("click", () => zoom(0.5));
byId("fit").addEventListener("click", () => { Object.assign(view, { zoom: 1, x: 0.5, y: 0.5 }); draw(); });
byId("layer").addEventListener("change", () => {
  for (const { value, selected } of byId("layer").options) {
    byId(value).hidden = byId(`${value}-legend`).hidden = !selected;
  }
});
window.addEventListener("resize", draw);
draw();
