"""Rewrite stdlib.json: the names that only some Pythons have.

Give it one interpreter of each minor release, such as conda-forge's, oldest first.
"""

import argparse
import json
import subprocess

from stackpin._matrix.own_faults import STDLIB
from stackpin._matrix.store import bundled_root
from stackpin._wheels.records import write_records

# Prints the names that it has, among its own and those on standard input.
_PROBE = r"""
import importlib, json, os, pkgutil, re, sys
skipped = re.compile(r"(^|\.)(_(?!_future)|test|idlelib|turtle|tkinter|this$|antigr|xx|site)")
def walk(path, prefix):
    for each in pkgutil.iter_modules(path, prefix):
        if not skipped.search(each.name):
            yield each.name
            if each.ispkg:
                folder = os.path.join(each.module_finder.path, each.name.rpartition(".")[2])
                yield from walk([folder], each.name + ".")
asked = {tuple(each.rstrip("[]").split(":")) for each in json.load(sys.stdin)}
own = {*walk(sys.path, ""), *(n for n in sys.builtin_module_names if not skipped.search(n))}
loaded = {}
for name in sorted(own | {module for module, _ in asked}):
    try:
        loaded[name] = importlib.import_module(name)
    except Exception:
        pass
found = {name + ":" for name in (*own, *loaded)}
for module, name in asked | {(m, n) for m in loaded for n in dir(loaded[m]) if n[0] != "_"}:
    if name and module in loaded and hasattr(loaded[module], name):
        value = getattr(loaded[module], name)
        if isinstance(value, type(sys)) and (module, name) not in asked:
            continue
        found.add(module + ":" + name)
        generic = hasattr(value, "__class_getitem__") or hasattr(type(value), "__getitem__")
        if generic or (value is type and hasattr(list, "__class_getitem__")):
            found.add(module + ":" + name + "[]")
found.update(["builtins:|"] * hasattr(type, "__or__"))
print(json.dumps(["%d.%d" % sys.version_info[:2], sorted(found)]))
"""


def probe(python: str, asked: set[str]) -> tuple[str, set[str]]:
    command = [python, "-I", "-S", "-W", "ignore", "-c", _PROBE]
    output = subprocess.check_output(command, input=json.dumps([*asked]), text=True)
    version, names = json.loads(output.splitlines()[-1])
    return version, set(names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interpreters", nargs="+")
    interpreters = parser.parse_args().interpreters
    # Some modules have no file, and some names are not in `dir`, so each is asked for again.
    every = {name for python in interpreters for name in probe(python, set())[1]}
    have = dict(probe(python, every) for python in interpreters)
    pythons = list(have)

    def held(name: str) -> list[bool]:
        return [name in names for names in have.values()]

    lacking: dict[str, list[str]] = {}
    for name in sorted(every):
        module, _, attribute = name.partition(":")
        above = name[:-2] if name.endswith("[]") else f"{module}:" if attribute else ""
        row = held(name)
        if all(row) or row == held(above):
            continue
        if row == sorted(row):
            lacking.setdefault(f"<{pythons[row.index(True)]}", []).append(name)
        elif row == sorted(row, reverse=True):
            lacking.setdefault(f">={pythons[row.index(False)]}", []).append(name)
    rows = [(versions, " ".join(names)) for versions, names in sorted(lacking.items())]
    write_records(bundled_root() / STDLIB, {"pythons": pythons}, lacking=rows)


if __name__ == "__main__":
    main()
