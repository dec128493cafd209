"""Python's opcodes: by number, the name and how many inline cache entries follow."""

import dis


def measure(names):
    caches = getattr(dis, "_inline_cache_entries", {})
    if not isinstance(caches, dict):  # up to 3.12, it is a list by number
        caches = {dis.opname[number]: count for number, count in enumerate(caches)}
    rows = {}
    for name, number in dis.opmap.items():
        if number < 256:  # the others are the compiler's own, and never in bytecode
            rows[str(number)] = f"{name} {caches.get(name, 0)}"
    return {"opcodes": rows}
