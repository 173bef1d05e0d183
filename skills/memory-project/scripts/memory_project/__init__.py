"""The modules behind project.py."""
