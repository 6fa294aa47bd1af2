"""Work over a raster in tiles: the plan, its execution, and the files it writes."""
