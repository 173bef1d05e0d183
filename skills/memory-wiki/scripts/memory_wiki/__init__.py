"""The modules behind wiki.py."""
