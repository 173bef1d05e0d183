"""What `memory.__all__` promises, a line for each thing that a caller can rely on."""

import inspect
import json
from contextlib import suppress

from reference import CONSTANTS, api_entries, is_record

import memory


def constant_promises(name, value):
    """A collection may grow, so each member is a promise of its own."""
    if isinstance(value, (tuple, list, set, frozenset, dict)):
        yield from (f"has {member}" for member in value if name != "TOOLS")
    elif name not in CONSTANTS:
        yield f"is {json.dumps(value)}"


def call_promises(function, taken, is_method):
    """How a function takes its public parameters, and which calls with no keywords it accepts."""
    public, signature = {part.partition("=")[0].lstrip("*") for part in taken}, inspect.signature(function)
    positional = 0
    for place, part in enumerate(list(signature.parameters.values())[is_method:], 1):
        if part.name in public:
            is_positional = part.kind <= part.POSITIONAL_OR_KEYWORD
            positional += is_positional
            yield f"takes {part.name} {part.kind.name.lower()}" + f" {place}" * is_positional
            if part.default is not part.empty:
                yield f"default {part.name}={part.default!r}"
    for count in range(positional + 1):
        with suppress(TypeError):
            signature.bind(*[None] * (is_method + count))
            yield f"accepts {count} arguments"


def record_promises(record, names):
    """Found by calling the constructor: by position, by keyword, and with only the fields that have no default."""
    given = {name: f"<{name}>" for name in names}
    by_position, by_keyword = record(*given.values()), record(**given)
    for place, name in enumerate(names, 1):
        if getattr(by_position, name) == given[name]:
            yield f"takes {name} at {place}"
        if getattr(by_keyword, name) == by_keyword.fields()[name] == given[name]:
            yield f"takes {name} by keyword"
        if getattr(by_keyword.but(**{name: "other"}), name) == "other" != getattr(by_keyword, name):
            yield f"copies with another {name}"
        with suppress(TypeError, AttributeError):
            without = record(**{key: value for key, value in given.items() if key != name})
            yield f"default {name}={getattr(without, name)!r}"


def details(name, taken):
    owner, _, member = name.partition(".")
    value = getattr(getattr(memory, owner), member) if member else getattr(memory, owner)
    if taken is None:
        return () if member else constant_promises(name, value)
    if is_record(value):
        return record_promises(value, taken)
    if inspect.isclass(value) and issubclass(value, Exception):
        bases = (base.__name__ for base in value.__mro__[1:])
        return (f"is a {base}" for base in bases if base in (*memory.__all__, "Exception"))
    return call_promises(value, taken, is_method=bool(member))


def python_promises():
    for name, taken, _ in (entry for exported in memory.__all__ for entry in api_entries(exported)):
        yield f"python {name}"
        yield from (f"python {name} {place} {part.partition('=')[0]}" for place, part in enumerate(taken or (), 1))
        yield from (f"python {name} {detail}" for detail in details(name, taken))
