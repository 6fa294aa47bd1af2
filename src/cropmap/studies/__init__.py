"""Studies: variants of a recipe, run over several seeds on one shared split and compared."""
