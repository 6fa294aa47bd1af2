"""Accuracy that holds on unseen fields: how samples are split, and what is measured."""
