"""Which projects a browsing command looks at."""

from __future__ import annotations

import memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

PROJECT = memory.option("--project", "another project, by its name or folder", metavar="DIR")


def project_of(args: Namespace) -> memory.Project:
    """The project that --project names, or else this folder's."""
    if not args.project:
        return memory.find_project()
    named = memory.named_project(args.project)
    checkout = memory.find_project(named.root)  # which knows its git folder
    return checkout if checkout.key == named.key else named
