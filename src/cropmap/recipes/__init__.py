"""Methods and studies as plain data: what a recipe may say, and the shipped files. Nothing here does the work."""
