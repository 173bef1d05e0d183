"""Which projects a browsing command looks at."""

from __future__ import annotations

from argparse import Namespace

import memory

PROJECT = memory.option("--project", "another project, by its name or folder", metavar="DIR")
ALL_PROJECTS = memory.flag("--all-projects", "every project, not only this one")


def project_of(args: Namespace) -> memory.Project:
    """The project that --project names, or else this folder's."""
    if not args.project:
        return memory.find_project()
    named = memory.named_project(args.project)
    checkout = memory.find_project(named.root)  # which knows its git folder
    return checkout if checkout.key == named.key else named


def others_of(args: Namespace, project: memory.Project) -> list[memory.Project]:
    """The projects that --all-projects adds."""
    return [other for other in memory.all_projects() if other.key != project.key] if args.all_projects else []
