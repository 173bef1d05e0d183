"""The table in which each command's module enters itself."""

from memory import Verbs

verbs = Verbs("", "Browse past sessions, and review what was learned from them.")
