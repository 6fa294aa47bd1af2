"""Tests any finished map, ours or another program's, against reference labels."""
