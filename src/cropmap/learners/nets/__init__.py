"""Networks. Their settings import without PyTorch, which is loaded only when one is trained or run."""
