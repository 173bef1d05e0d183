"""The modules behind history.py: one for each command, and what they share."""
