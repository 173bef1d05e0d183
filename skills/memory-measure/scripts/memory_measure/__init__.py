"""The modules behind measure.py."""
