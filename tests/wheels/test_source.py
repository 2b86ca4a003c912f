"""Reading Python source out of wheels."""

import ast
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackpin._core.errors import InputError
from stackpin._core.python_syntax import outline
from stackpin._wheels.engine_source import Parser, declared_names
from stackpin._wheels.python_source import Tree

PIECES = [
    "import a\n",
    "x = 1\n",
    "def f(\n    a,\n):\n    import b\n\n    return 1\n",
    'def g():\n    """\nimport c\n"""\n',
    "class K:\n# remark\n    y = '''\nz = 2\n'''\n",
    "@wrap\nasync def h(): pass\n",
    "def i():\n    return [\n1]\n",
    "def j():\n    return dict(\nk=1\n)\n",
    'text = """\ndef fake():\n    pass\n"""\n',
    "if x:\n    import d\n",
]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_an_outline_has_the_top_level_of_the_whole(text):
    def top_level(module):
        return [getattr(node, "name", None) or ast.dump(node)[:40] for node in module.body]

    assert top_level(outline(text)) == top_level(ast.parse(text))


@pytest.mark.parametrize(
    ("definition", "takes", "refuses"),
    [
        ("p.add_argument('--x', action='store_true')", ["--x"], ["--x=False", "--no-x", "--y"]),
        (
            "p.add_argument('--x', action=argparse.BooleanOptionalAction)",
            ["--x", "--no-x"],
            ["--x=False"],
        ),
        ("p.add_argument('--x', action=StoreBoolean, nargs='?')", ["--x", "--x=False"], ["--no-x"]),
        ("p.add_argument('--x', type=bool)", [], ["--x", "--x=False"]),
        ("p.add_argument('--x', action=DeprecatedAction)", [], ["--x"]),
        ("p.add_argument('--x', choices=['a']); other = 'b'", ["--x a"], ["--x b", "--x"]),
        ("ALL = ['a']; p.add_argument('--x', choices=ALL)", ["--x a"], ["--x b"]),
        (
            "x: bool | None = None; p.add_argument('--x', **k['x'])",
            ["--x", "--no-x"],
            ["--x=False"],
        ),
        ("x_y: A[bool, 'help'] = False", ["--x-y"], ["--no-x-y"]),
        ("x: A[bool, Arg(no_cli=True)] = False; y: bool = False", [], ["--x", "--y"]),
        ("getenv('USE'); FAST = auto()", ["USE=0", "USE=FAST"], ["USE=SLOW", "OTHER=0"]),
    ],
)
def test_a_parser_takes_its_own_spellings(definition, takes, refuses):
    parser = Parser([ast.parse(definition)])
    assert [text for text in takes + refuses if parser.takes(text)] == takes


def test_a_field_of_another_module_does_not_type_a_flag():
    modules = ["x: bool", "x: Kind = 'a'; p.add_argument('--x', **k['x'])"]
    assert Parser(map(ast.parse, modules)).takes("--x a")


def test_declared_names_follow_the_releases_own_extras():
    lines = [
        "A_b",
        'demo[common]; extra == "srt"',
        'c; extra == "common"',
        'd; extra == "dev"',
        "((",
    ]
    assert declared_names("demo", lines, ["srt"]) == {"a-b", "c", "demo"}


def test_a_damaged_wheel_is_named():
    with pytest.raises(InputError, match=r"demo\.whl is damaged"):
        Tree(io.BytesIO(b"not a zip"), "demo.whl")
