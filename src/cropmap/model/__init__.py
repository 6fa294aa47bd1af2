"""A fitted model, its file, and the map that it makes of a scene."""
