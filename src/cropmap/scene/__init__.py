"""Imagery: one lazy scene of named bands on one grid."""
