"""The names of what is measured on objects. They are apart from the kernels, which are slow to import."""

# `area` comes before these, and is left to whoever knows the size of a pixel.
MEASURES = (
    "pixels",
    "border_length",
    "length_width",
    "length",
    "width",
    "shape_index",
    "border_index",
    "compactness",
    "asymmetry",
    "main_direction",
    "enclosing_ellipse",
    "enclosed_ellipse",
    "roundness",
    "elliptic_fit",
    "rectangular_fit",
)
TEXTURE_STATISTICS = ("mean", "sd", "entropy", "homogeneity", "contrast", "dissimilarity", "asm", "correlation")
# In degrees.
DIRECTIONS = (0, 45, 90, 135)
# Texture is measured on bytes.
GREYS = 256
