"""Limits that both a recipe and the code that computes its features must keep."""

# In pixels. Every tile is read with a halo this wide.
MAX_CONTEXT_RADIUS = 128
# In pixels. The texture kernel counts up to 1,023 pairs in a window.
MAX_TEXTURE_RADIUS = 15
# The texture kernels number the cells of a co-occurrence matrix in 16 bits.
MAX_GREY_LEVELS = 256
