"""The modules behind pool.py."""
