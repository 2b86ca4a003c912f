"""Rewrite measured/source/imports/, own/ and measured/names/, as imports.toml describes them.

`matrix update` does that where there are new releases. Run this after changing imports.toml.
"""

import argparse
import gc
import sys

from stackpin._commands.settings import silent
from stackpin._core.errors import StackpinError
from stackpin._index.client import open_index
from stackpin._matrix.importers import import_plan
from stackpin._matrix.store import Matrix, bundled_root
from stackpin._wheels.import_records.rewrite import rewrite
from stackpin._wheels.stored_modules import ModuleStore


def main() -> None:
    gc.set_threshold(500_000)  # syntax trees would set the collector off all the time
    matrix = Matrix([bundled_root()])
    plan = import_plan(matrix)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("importers", nargs="*", help="rewrite only these, and not measured/names/")
    parser.add_argument("--index-url")
    arguments = parser.parse_args()
    names = arguments.importers or list(plan.importers)
    if unknown := sorted(set(names) - plan.importers.keys()):
        parser.error(f"imports.toml has no importer {unknown[0]}")
    tops = [] if arguments.importers else list(plan.dependencies)
    try:
        with open_index(index_url=arguments.index_url) as index:
            rewrite(ModuleStore(index, None), matrix, names, tops, silent)
    except StackpinError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
