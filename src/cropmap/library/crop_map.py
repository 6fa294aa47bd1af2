"""The map that a model makes of a scene."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted
from cropmap.labels.legend import Legend
from cropmap.labels.parcels import Parcels, read_parcels
from cropmap.labels.vectors import ShapeSource
from cropmap.library import frames
from cropmap.library.opening import input_files
from cropmap.library.results import PredictResult
from cropmap.library.saving import MapOptions, map_folder, write_map
from cropmap.library.trained import Trained
from cropmap.model.map import NO_CONFIDENCE, NO_VALUE, Map
from cropmap.outputs.folder import Folder
from cropmap.outputs.sieve import pixels_in
from cropmap.parameters import public
from cropmap.report import pictures
from cropmap.report.rendering import as_html
from cropmap.scene.display import describe_grid, thumbnail
from cropmap.scene.grid import PartOfScene, Window
from cropmap.scene.scene import Scene

if TYPE_CHECKING:
    import geopandas
    import matplotlib.axes
    import pandas
    import xarray

Layer = Literal["class", "confidence"]

_WINDOW = "Part of the scene: a rasterio Window, or slices of rows and columns such as np.s_[:512, :512]."
_LAYER = '"class" for the class values, where 0 is nodata, or "confidence" for percent, where 255 is.'
# A notebook shows the middle of a larger map, since all of it could take minutes.
_SHOWN_SIDE = 1024
_PLOTTED_SIDE = 2400


class CropMap:
    """A model on a scene. Nothing is mapped until it is asked for, and a window costs that window."""

    def __init__(self, trained: Trained, scene: Scene, parcels: ShapeSource | None) -> None:
        self._trained = trained
        self._scene = scene
        self._inputs = input_files(scene, trained.inputs, parcels)
        self._parcels = trained.parcels_on(scene) if parcels is None else read_parcels(parcels, scene.grid)
        self._mapped_model = trained.model
        self._map = trained.map_of(scene, self._parcels)

    @property
    def legend(self) -> Legend:
        """Each class's `value`, `name` and `colour`."""
        return self._map.legend

    @property
    def notes(self) -> tuple[str, ...]:
        """How the scene was read and converted, and any doubt about it."""
        return self._map.notes

    @public(window=_WINDOW, layer=_LAYER)
    def read(self, window: PartOfScene | None = None, *, layer: Layer = "class") -> Array:
        """The map as a NumPy array of rows and columns."""
        if layer == "class":
            return self._map.read(self._scene.grid.window_of(window))[0]
        if layer == "confidence":
            return self._calibrated_map().read(self._scene.grid.window_of(window))[1]
        raise CropmapError(f'`layer=` must be "class" or "confidence", not {layer!r}.')

    @public(window=_WINDOW, layer=_LAYER)
    def to_xarray(self, window: PartOfScene | None = None, *, layer: Layer = "class") -> "xarray.DataArray":
        """The map as a georeferenced DataArray. Its attributes `flag_values` and `class_names` give the legend."""
        grid = self._scene.grid[self._scene.grid.window_of(window)]
        if layer == "class":
            return frames.as_data_array(self.read(window), grid, layer, NO_VALUE, self.legend)
        return frames.as_data_array(self.read(window, layer=layer), grid, layer, NO_CONFIDENCE)

    def areas(self) -> "pandas.DataFrame":
        """Each class's `value`, `class`, `pixels` and `hectares`, as in areas.csv."""
        return frames.as_area_table(self._map.areas())

    @public(register="Your fields or districts: a vector file or a GeoDataFrame.")
    def parcels(
        self, register: ShapeSource, *, layer: str | None = None, encoding: str | None = None
    ) -> "geopandas.GeoDataFrame":
        """The register with each parcel's main class and hectares, as in parcels.gpkg.

        A parcel that was a training label gets the result of a model that never saw it, which may have to be fitted.
        """
        parcels = read_parcels(register, self._scene.grid, layer, encoding)
        counter = self._trained.parcel_counter(self._scene, parcels)
        columns = counter.columns(counter.sum_map(self._map_for(parcels)))
        return frames.as_geo_table(columns, parcels.shapes, register)

    @public(window=_WINDOW, ax="The Matplotlib axes to draw on; new ones by default.")
    def plot(
        self, window: PartOfScene | None = None, *, ax: "matplotlib.axes.Axes | None" = None
    ) -> "matplotlib.axes.Axes":
        """Draw the map in its colours, with a legend."""
        shown = self._scene.grid.window_of(window)
        step = math.ceil(max(shown.shape) / _PLOTTED_SIDE)
        values, _ = self._map.read(shown, step)
        return frames.plot_classes(values, self._scene.grid[shown], step, self.legend, ax)

    @public()
    def save(
        self,
        out: Folder,
        *,
        parcels: ShapeSource | None = None,
        parcel_layer: str | None = None,
        encoding: str | None = None,
        polygons: bool = False,
        min_area: float | str | None = None,
        overwrite: bool = False,
    ) -> PredictResult:
        """Write what `classify` writes, or on any other scene than the one just trained on what `predict` does."""
        grid = self._scene.grid
        pixels_in(min_area, grid)
        register = self._parcels if parcels is None else read_parcels(parcels, grid, parcel_layer, encoding)
        with map_folder(self._trained, Path(out), overwrite, [*self._inputs, parcels]) as scratch:
            options = MapOptions(polygons=polygons, min_area=min_area)
            return write_map(self._trained, self._scene, register, options, scratch, Path(out))

    def __repr__(self) -> str:
        method = self._trained.model.recipe.name
        return f"<CropMap by {method}: {counted(len(self.legend), 'class')}, {describe_grid(self._scene.grid)}>"

    def _repr_html_(self) -> str:
        grid = self._scene.grid
        middle = Window(0, 0, 0, 0).shifted(grid.height // 2, grid.width // 2)
        is_large = grid.window.size > _SHOWN_SIDE**2
        shown = middle.padded(_SHOWN_SIDE // 2).overlap(grid.window) if is_large else grid.window
        values, _ = self._map.read(shown)
        return as_html(
            "notebook_map.html",
            model=self._trained.model,
            grid=describe_grid(grid),
            imagery=pictures.plain_picture(thumbnail(self._scene.on(grid[shown]))),
            classes=pictures.map_picture(values, self.legend),
            excerpt=shown.shape if is_large else None,
            notes=self.notes,
        )

    def _calibrated_map(self) -> Map:
        self._trained.calibrate()
        if self._mapped_model is not self._trained.model:
            self._mapped_model = self._trained.model
            self._map = self._trained.map_of(self._scene, self._parcels)
        return self._map

    def _map_for(self, parcels: Parcels) -> Map:
        """A member that classifies parcels classifies the ones that are asked about."""
        scene_map = self._calibrated_map()
        if any(fitted.unit.needs_parcels for fitted in scene_map.blend.members):
            return self._trained.map_of(self._scene, parcels)
        return scene_map
