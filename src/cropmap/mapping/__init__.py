"""The model: fitting it, its file, and the stages that turn it into a map."""
