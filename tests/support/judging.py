"""Stacks, targets and small matrices for tests of the judge."""

import shutil

import msgspec
from msgspec.structs import replace
from packaging.requirements import Requirement

from stackpin._core.finding import Location
from stackpin._core.stack import Stack
from stackpin._inputs.pins import pin_of
from stackpin._judge import Judge
from stackpin._matrix.builds import Build, builds_path
from stackpin._matrix.store import Matrix, bundled_root
from stackpin._matrix.symbols import Imports, exports_path, exports_record, imports_path
from tests.support.targets import make_target


def stack(*requirements, variant=None, **fields):
    """The pins are on lines 1, 2, ... of requirements.txt."""
    pins = [
        replace(pin_of(Requirement(text), Location("requirements.txt", line)), variant=variant)
        for line, text in enumerate(requirements, start=1)
    ]
    return Stack({pin.name: pin for pin in pins}, **fields)


def target(matrix, *gpus, **fields):
    return make_target(matrix, gpus=gpus, **fields)


def verdict(matrix, pins, *gpus, **fields):
    """The findings for a stack, or for requirements separated by spaces."""
    pins = stack(*pins.split()) if isinstance(pins, str) else pins
    return judge(target(matrix, *gpus, **fields), pins, matrix)


def severities(findings):
    """The worst severity of each finding id, notes left out."""
    return {f.id: f.severity for f in reversed(findings) if f.severity != "note"}


def only(findings, id):
    (finding,) = [finding for finding in findings if finding.id == id]
    return finding


def build(spec, sass="", ptx="", **fields):
    package, version = spec.split("==")
    fields.setdefault("cpu", "x86_64")
    return Build(package, version, sass=tuple(sass.split()), ptx=tuple(ptx.split()), **fields)


def matrix_of_imports(root, starts, uses):
    """One in which `app` imports `lib`. The arguments are TOML."""
    small_matrix(root)
    (root / "engines.toml").write_text("format = 1")
    (root / "imports.toml").write_text(
        f"""format = 1
        dependencies.lib = {{ package = "lib", versions = ">=1" }}
        [importers.app]
        oldest = "1"
        starts = {starts}
        uses = {uses}"""
    )


def small_matrix(root, *builds, rules="", imports=None, exports=None):
    """The bundled tables, with these builds and rules in place of the bundled ones.

    `imports` and `exports` map "name==version" to torch symbols."""
    for table in [*bundled_root().glob("*.toml"), *bundled_root().glob("*.json")]:
        shutil.copy(table, root)
    (root / "rules").mkdir()
    (root / "rules/test.toml").write_text(rules)
    for package in {each.package for each in builds}:
        own = [each for each in builds if each.package == package]
        _write(root / builds_path(package), {"builds": own})
        needs = [
            Imports(each.version, each.cpu, tuple(imports[spec]))
            for each in own
            if (spec := f"{package}=={each.version}") in (imports or {})
        ]
        _write(root / imports_path(package), {"imports": needs})
    for spec, names in (exports or {}).items():
        torch = build(spec)
        record = exports_record(Matrix([root]), torch, names)
        _write(root / exports_path(torch.version, torch.cpu), record)
    return Matrix([root])


def _write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.encode(value))


def judge(target, stack, matrix, **options):
    return list(Judge(matrix, target).stack(stack, **options).findings)


def screen(target, name, version, matrix, variant=None):
    return list(Judge(matrix, target).release(name, version, variant).findings)
