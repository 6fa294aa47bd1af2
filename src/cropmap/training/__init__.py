"""From labels to a model: the dataset, `fit`, and the separate `evaluate`."""
