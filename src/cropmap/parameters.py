"""What each keyword of the public functions means. Their docstrings and the command line's help are made from this."""

import functools
import inspect
import os
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin

from cropmap.errors import CropmapError

Function = TypeVar("Function", bound=Callable[..., Any])

MEANINGS = {
    "images": "Rasters, folders, satellite products or STAC items that form one scene; or a rasterio dataset, an "
    "xarray object, a NumPy array or an open Scene.",
    "labels": "The known classes: a vector file, table or raster, a GeoDataFrame, an xarray or NumPy array, or a "
    "list of those.",
    "out": "The folder for the results.",
    "run": "A run's folder, or any raster of classes.",
    # Imagery
    "bands": "The bands in file order, such as blue,green,red,rededge,nir.",
    "sensor": "A preset for band order and scale, such as sentinel-2 or metashape.",
    "scale": "Multiplies stored values to give reflectance, such as 0.0001.",
    "offset": "Added to the values: -1000 in counts, or -0.1 in reflectance.",
    "dem": "An elevation model whose name does not say so.",
    "dates": "Use only images of these dates, such as 2026-04-01/2026-10-31.",
    "composite": "median, monthly or dates. By default up to six dates stay apart.",
    "boundary": "Work only inside these polygons.",
    "transform": "Where a NumPy array lies: from columns and rows to map coordinates.",
    "crs": "The coordinate system of a NumPy array's transform.",
    "scenes": "A TOML file of separate flights or sites, in place of the images and labels.",
    # Labels
    "class_field": "The field that holds the class.",
    "group_field": "Labels that share this field's value are held out together.",
    "layer": "The layer to read, where the file has several.",
    "where": "Use only matching labels, such as year = 2026.",
    "shrink": "Leave out this many metres along each polygon's border.",
    "legend": "Merges, renames and colours classes: a table of class,name,colour.",
    "encoding": "The text encoding of a shapefile or table, such as GBK.",
    "test_labels": "Measure accuracy on these labels, or on a folder of chips, instead of by cross-validation.",
    "test_layer": "The test labels' layer, where their file has several.",
    "design": "How an outside sample was drawn: simple-random or stratified.",
    # Method
    "method": "One of `cropmap methods`, or your own recipe.",
    "seed": "The same seed gives the same result.",
    "quick": "A smaller effort, for a first look.",
    "features": "Replaces the method's features, such as bands,ndvi or S8.",
    "settings": "Changes to the recipe's settings, such as trees.",
    "segment_scale": "Larger gives larger objects. Chosen for you by default.",
    "object_size": "Finds the scale that gives objects of this mean size in pixels.",
    # Results
    "parcels": "Your fields or districts, to get each one's crops and hectares.",
    "parcel_layer": "The layer of the parcels, where their file has several.",
    "polygons": "Also write polygons: objects with their features, or patches.",
    "min_area": "Merge smaller patches: square metres, or 0.5ha or 20px.",
    # Running
    "workers": "Cores to use; all by default. The result does not depend on it.",
    "memory": "The most memory to use, such as 4GB.",
    "overwrite": "Replace an earlier result.",
    "device": "For networks: cpu, cuda, cuda:1 or mps. By default cuda if there is one, else cpu.",
    "scheduler": "Run on a Dask cluster that you trust: tcp://HOST:8786.",
    "quiet": "Print nothing but errors.",
    "progress": "Called with a stage's name, the work done and the total.",
    # Studies, samples and searches
    "seeds": "Runs of each variant.",
    "split": "fields (the default), random as in the papers, or both.",
    "only": "Run just these variants.",
    "nodata": "What marks no class in another program's map: a value, or none.",
    "precision": "The wanted 95% margin, in percentage points; 3 by default.",
    "count": "The number of points, in place of a precision.",
    "collection": "The catalogue's collections; sentinel-2-l2a by default.",
    "max_cloud": "Leave out items with more cloud than this percentage.",
}
# What a program can give and a shell cannot.
_ALSO_IN_PYTHON = {
    "boundary": "A file, a GeoDataFrame, or a shapely polygon in the scene's coordinates.",
    "legend": 'Or a dictionary, such as {"Corn": "maize", "junk": None}.',
    "method": "Or any scikit-learn classifier, whose model cannot be saved.",
    "settings": 'A dictionary, such as {"trees": 200}.',
    "parcels": "A file or a GeoDataFrame.",
    "scheduler": "Or a Dask client.",
}
# For each annotation, what passes for it and what a message calls it.
_PLAIN_TYPES: dict[Any, tuple[Any, str]] = {
    str: (str, "a text"),
    os.PathLike: (os.PathLike, "a path"),
    int: (Real, "a number"),
    float: (Real, "a number"),
    Sequence: (Iterable, "a list"),
    Mapping: (Mapping, "a dictionary"),
    Callable: (Callable, "a function"),
}


def public(**own_meanings: str) -> Callable[[Function], Function]:
    """Documents each parameter and checks its type. The keywords give meanings that are particular to the function."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for name, value in signature.bind(*arguments, **keywords).arguments.items():
                _check_type(signature.parameters[name], value)
            return function(*arguments, **keywords)

        lines = [inspect.cleandoc(function.__doc__ or ""), "", "Parameters", "----------"]
        for name in signature.parameters:
            if name != "self":
                meaning = own_meanings.get(name) or f"{MEANINGS[name]} {_ALSO_IN_PYTHON.get(name, '')}".strip()
                lines += [name, textwrap.indent(meaning, "    ")]
        checked.__doc__ = "\n".join(lines)
        return cast(Function, checked)

    return decorate


def _check_type(parameter: inspect.Parameter, value: object) -> None:
    """Only for parameters of plain types. Images, labels and shapes are checked by their readers."""
    if value is None and parameter.default is not parameter.empty:
        return
    annotation = parameter.annotation
    alternatives = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    types = [get_origin(alternative) or alternative for alternative in alternatives if alternative is not NoneType]
    if not all(kind in _PLAIN_TYPES for kind in types):
        return
    if not any(isinstance(value, _PLAIN_TYPES[kind][0]) for kind in types):
        wanted = " or ".join(dict.fromkeys(_PLAIN_TYPES[kind][1] for kind in types))
        raise CropmapError(f"`{parameter.name}=` takes {wanted}, not this {type(value).__name__}.")
