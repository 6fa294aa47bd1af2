"""Learners: how classes are fitted to features.

A learner's settings are in `cropmap.recipes.learners`, and name the module that holds its `fit` and `restore`.
`fitting` is the way in. It imports a learner's module only when that learner is used.
"""
