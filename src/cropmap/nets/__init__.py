"""Networks in PyTorch. Their settings are in `cropmap.recipes.networks`, so it is loaded only when a network runs."""
