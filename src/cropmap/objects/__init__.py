"""Objects: segmentation, the choice of its scale, and what is measured on each object."""
