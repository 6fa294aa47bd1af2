"""Methods as data: the recipe model, and the shipped recipes."""
