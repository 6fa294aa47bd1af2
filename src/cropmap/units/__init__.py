"""Units: what gets a class. Each kind says what a member learns from, and how its classifier maps a scene."""
