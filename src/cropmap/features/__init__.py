"""Features: the layers that a learner sees, computed from a scene's bands."""
