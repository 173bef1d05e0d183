"""The modules behind import.py."""
