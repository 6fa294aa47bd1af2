"""The front end for programs and notebooks: `open`, `fit` and `load`, and the models and maps that they give."""
