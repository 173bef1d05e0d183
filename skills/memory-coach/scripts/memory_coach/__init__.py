"""The modules behind coach.py."""
