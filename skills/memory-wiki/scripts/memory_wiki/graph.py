"""The graph of a vault's pages, for NetworkX, Gephi, Neo4j and a browser."""

from __future__ import annotations

import base64
import json
import os
from collections import Counter
from dataclasses import dataclass
from html import escape
from pathlib import Path

import memory
from memory_wiki.text import first_marker, printable
from memory_wiki.vault import Vault

_PAGE = Path(__file__).resolve().parents[2] / "assets" / "graph.html"
_NODE_KEYS = ("label", "category", "tags", "summary", "community")
_EDGE_KEYS = ("relation", "confidence")


@dataclass
class Node:
    id: str
    label: str
    category: str
    tags: list[str]
    summary: str
    community: int  # the pages with one first tag; the largest is 0


@dataclass
class Edge:
    source: str
    target: str
    relation: str
    confidence: str


@dataclass
class Graph:
    name: str
    nodes: list[Node]
    edges: list[Edge]


def _clean(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return printable(memory.scrub(text))


def graph_of(vault: Vault) -> Graph:
    first_tags = {name: next(iter(page.tags), "") for name, page in vault.pages.items()}
    sizes = Counter(first_tags.values())
    communities = {tag: number for number, tag in enumerate(sorted(sizes, key=lambda tag: (-sizes[tag], tag)))}
    nodes = []
    edges: dict[frozenset[str], Edge] = {}  # the graph has no directions
    for name, page in sorted(vault.pages.items()):
        tags = [_clean(tag) for tag in page.tags]
        community = communities[first_tags[name]]
        nodes.append(Node(name, _clean(page.title), _clean(page.category), tags, _clean(page.summary), community))
        for target, link in vault.graph[name].items():
            confidence = first_marker(page.prose[link.line]).upper()
            edges.setdefault(frozenset((name, target)), Edge(name, target, "wikilink", confidence))
    return Graph(os.path.basename(vault.root), nodes, list(edges.values()))


def as_json(graph: Graph) -> str:
    """NetworkX's node-link form. It reads `links` before version 3.6, and `edges` since."""
    about = {
        "exported_at": memory.now(),
        "vault": graph.name,
        "total_nodes": len(graph.nodes),
        "total_edges": len(graph.edges),
    }
    whole = {
        "directed": False,
        "multigraph": False,
        "graph": about,
        "nodes": graph.nodes,
        "links": graph.edges,
        "edges": graph.edges,
    }
    return json.dumps(whole, default=vars, indent=1, ensure_ascii=False) + "\n"


def _graphml_data(item: Node | Edge, keys: tuple[str, ...]) -> str:
    parts = []
    for key in keys:
        value = getattr(item, key)
        text = ", ".join(value) if isinstance(value, list) else str(value)
        parts.append(f'<data key="{key}">{escape(text)}</data>')
    return "".join(parts)


def as_graphml(graph: Graph) -> str:
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">']
    for owner, keys in (("node", _NODE_KEYS), ("edge", _EDGE_KEYS)):
        for key in keys:
            form = "int" if key == "community" else "string"
            lines.append(f'<key id="{key}" for="{owner}" attr.name="{key}" attr.type="{form}"/>')
    lines.append('<graph id="wiki" edgedefault="undirected">')
    for node in graph.nodes:
        lines.append(f'<node id="{escape(node.id)}">{_graphml_data(node, _NODE_KEYS)}</node>')
    for edge in graph.edges:
        ends = f'source="{escape(edge.source)}" target="{escape(edge.target)}"'
        lines.append(f"<edge {ends}>{_graphml_data(edge, _EDGE_KEYS)}</edge>")
    return "\n".join([*lines, "</graph>", "</graphml>", ""])


def _cypher_literal(value: object) -> str:
    """JSON is Cypher, except that Neo4j reads `\\u0022` as a quote even after an escaped backslash."""
    return json.dumps(value, ensure_ascii=False).replace("\\\\u", "\\u005C\\u005C\\u0075")


def _cypher_page(variable: str, name: str) -> str:
    return f"({variable}:Page {{id: {_cypher_literal(name)}}})"


def as_cypher(graph: Graph) -> str:
    lines = ["CREATE CONSTRAINT page_id IF NOT EXISTS FOR (p:Page) REQUIRE p.id IS UNIQUE;"]
    for node in graph.nodes:
        values = ", ".join(f"p.{key} = {_cypher_literal(getattr(node, key))}" for key in _NODE_KEYS)
        lines.append(f"MERGE {_cypher_page('p', node.id)} SET {values};")
    for edge in graph.edges:
        ends = f"{_cypher_page('a', edge.source)}, {_cypher_page('b', edge.target)}"
        lines.append(f"MATCH {ends} MERGE (a)-[r:WIKILINK]->(b) SET r.confidence = {_cypher_literal(edge.confidence)};")
    return "\n".join(lines) + "\n"


def as_html(graph: Graph) -> str:
    """One file that asks the network for nothing. Its policy lets no script run but the one that we ship."""
    page = memory.read_text(str(_PAGE))
    script = page.partition("<script>")[2].partition("</script>")[0]
    script_hash = base64.b64encode(bytes.fromhex(memory.sha256(script))).decode()
    data = json.dumps({"nodes": graph.nodes, "links": graph.edges}, default=vars).replace("<", "\\u003c")
    return page.replace("SCRIPT_HASH", script_hash).replace("GRAPH_DATA", data)
