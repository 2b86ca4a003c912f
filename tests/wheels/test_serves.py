"""Measuring what releases serve, through `matrix update`."""

import ast
import io
import random
import shutil
import zipfile
from pathlib import Path

import pytest
from packaging.version import Version

import stackpin_matrices
from stackpin._core.errors import InputError
from stackpin._core.model import Quantization
from stackpin._index.client import open_index
from stackpin._lint import lint
from stackpin._matrix.fact_ranges import Fact, facts_of, serves_path
from stackpin._matrix.serves import find_release, releases_where
from stackpin._matrix.serves_spec import Backends
from stackpin._matrix.store import Matrix, load_matrix, user_root
from stackpin._wheels.accepted import backend_facts, choice_facts
from stackpin._wheels.members import Members, SourceCache
from stackpin._wheels.model_imports import import_facts
from stackpin._wheels.serves import store_serves

SPEC = """
[packages.stub]
oldest = "0"
expects = { architecture = "0" }
assume = ["is_cuda()"]
models = ["stub.models"]
tasks = { "*EMBED*" = "pooling" }
entry_classes = ["stub/models/*"]
keys = [
  { table = "architecture", files = ["stub/registry.py"], names = ["MODELS"] },
  { table = "quantization", files = ["stub/quant/__init__.py"], names = ["METHODS"] },
]
abilities = [
  { name = "lora", files = ["stub/worker.py"], guard = "no LoRA", signs = ["supports_lora"] },
]

[packages.transformers]
oldest = "0"
keys = [{ table = "model-type", files = ["transformers/auto.py"], names = ["NAMES"] }]
"""

SOURCE = {
    "stub/models/llama.py": "from .shared import helper\n",
    "stub/models/shared.py": "from transformers import (\n    LlamaConfig,  # why\n)\n",
    "stub/models/marked.py": "\ufeffclass A: pass\r\nEntryClass = [A,  # not B\r\n  C]\r\n",
    "stub/quant/__init__.py": """
from stub.quant.awq import Awq
METHODS = {"awq": Awq}
if is_cuda() or other():
    METHODS.update({"cuda-only": Awq})
if is_npu():
    METHODS["npu-only"] = Awq
""",
    "stub/quant/awq.py": """
class Base:
    def get_supported_act_dtypes(self): return [torch.half]
class Awq(Base):
    def get_min_capability(cls):
        if is_npu():
            return 0
        return 75 if is_cuda() else 20
""",
}


@pytest.fixture(autouse=True)
def _spec(bundled):
    (bundled / "read_serves.toml").write_text(SPEC)
    shutil.copy(Path(stackpin_matrices.__file__).parent / "serves.toml", bundled)


def add_engine(index, version, *names):
    table = dict.fromkeys(names, ("llama", "Model"))
    registry = f"TEXT = {table}\nEMBED = dict(Bert=1)\nMODELS = {{**TEXT, **EMBED}}"
    return index.add("stub", version, members={**SOURCE, "stub/registry.py": registry})[0]


def add_library(index, version, exported):
    members = {
        "transformers/__init__.py": "import define_import_structure\nfrom .models import *",
        "transformers/models/llama/configuration_llama.py": f"\n__all__ = {exported}",
        "transformers/auto.py": 'NAMES = OrderedDict([("llama", "LlamaConfig")])',
    }
    index.add("transformers", version, members=members)


def release(version, package="stub"):
    return find_release(load_matrix(), package, Version(version))


def listing(name):
    return list(map(str, releases_where(load_matrix(), "stub", lambda r: r.architecture(name))))


def test_an_update_reads_a_release_into_the_users_folder(cli, index):
    add_engine(index, "1.0", "Llama")
    assert cli("matrix", "update", "stub").code == 0
    assert (user_root() / serves_path("stub")).exists()
    found = release("1.0")
    assert found.architectures() == ["A", "Bert", "C", "Llama"]
    assert found.architecture("Bert").tasks == {"pooling"}
    assert found.architecture("Llama").module == "stub.models.llama"
    (awq,) = found.methods(Quantization("awq"))
    assert (awq.lowest_sm, awq.dtypes) == (75, {"float16"})
    assert found.methods(Quantization("cuda-only"))
    assert found.methods(Quantization("npu-only")) is None


CLASSES = '''
from .mixins import Adapted
class Bare(nn.Module): pass
class Child(
    Bare,  # (first)
    Adapted[int],
):
    """
Text in the first column.
    """
class Foreign(elsewhere.Base): pass
class Chooser(nn.Module):
    def __new__(cls): return Child()
EntryClass = [Bare, Child, Foreign, Chooser]
'''


@pytest.mark.parametrize(("worker", "lacking"), [("raise 'no LoRA'", ["Bare"]), ("", [])])
def test_a_class_lacks_an_ability_only_beyond_doubt(cli, index, worker, lacking):
    members = {
        "stub/models/all.py": CLASSES,
        "stub/models/mixins.py": "class Adapted(Protocol):\n    supports_lora = True\n",
        "stub/worker.py": worker,
    }
    index.add("stub", "1.0", members=members)
    assert cli("matrix", "update", "stub").code == 0
    found = release("1.0")
    assert [name for name in found.architectures() if found.lacks(name, "lora")] == lacking


def test_a_new_release_is_added_over_the_bundled_ones_and_holes_stay(cli, index, bundled):
    add_engine(index, "1.0", "Llama")
    add_engine(index, "2.0", "Other")
    assert cli("matrix", "update", "stub", "--matrix", str(bundled)).code == 0
    before = (bundled / serves_path("stub")).read_bytes()
    add_engine(index, "3.0", "Llama")
    assert release("3.0") is None
    index.requests.clear()
    run = cli("matrix", "update", "stub")
    assert "stub 3.0 lists 4 architectures; drops Other; adds Llama" in run.out
    assert listing("Llama") == ["1.0", "3.0"]
    assert (bundled / serves_path("stub")).read_bytes() == before
    assert not [path for path in index.paths if "stub-1.0" in path or "stub-2.0" in path]


def test_a_new_transformers_is_searched_for_the_names_that_models_import(cli, index):
    add_engine(index, "1.0", "Llama")
    add_library(index, "4.0", ["LlamaConfig"])
    cli("matrix", "update", "stub")
    add_library(index, "5.0", ["Renamed"])
    assert cli("matrix", "update", "stub").code == 0
    assert release("5.0", "transformers").knows_model_type("llama")
    assert not release("1.0").lacking_imports("Llama", Version("4.0"))
    assert release("1.0").lacking_imports("Llama", Version("5.0")) == [
        ("stub.models.shared", "transformers", "LlamaConfig")
    ]


def test_a_release_whose_registry_moved_stays_unmeasured(cli, index):
    index.add("stub", "1.0", members={"stub/elsewhere.py": "MODELS = {'Llama': 1}"})
    add_engine(index, "2.0", "Llama")
    run = cli("matrix", "update", "stub")
    assert run.code == 2
    assert "finds no architecture" in run.out + run.err
    assert release("1.0") is None
    assert listing("Llama") == ["2.0"]
    assert any("not read for 1.0" in problem.message for problem in lint(load_matrix()))


def test_a_damaged_file_is_measured_again(cli, index):
    add_engine(index, "1.0", "Llama")
    cli("matrix", "update", "stub")
    path = user_root() / serves_path("stub")
    path.write_text(path.read_text().replace('"1.0.."', '"0.5.."'))
    assert cli("matrix", "update", "stub").code == 0
    assert listing("Llama") == ["1.0"]


def test_ranges_give_back_what_was_stored(tmp_path):
    pick = random.Random(12)
    pool = [Fact("architecture", name, task) for name in "ABCD" for task in ("generate", "draft")]
    versions = [Version(f"0.{minor}{post}") for minor in range(12) for post in ("", ".post1")]
    facts = {version: set(pick.sample(pool, pick.randrange(9))) for version in versions}
    matrix = Matrix([tmp_path])
    for version in pick.sample(versions, len(versions)):
        store_serves(matrix, "demo", {version: facts[version]})
    assert facts_of(matrix, "demo").layers[0].by_release() == facts


def wheel_of(tmp_path, members, spoil=bytes):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    path = tmp_path / "demo-1.0-py3-none-any.whl"
    path.write_bytes(spoil(stream.getvalue()))
    index = open_index(offline=True)
    return Members(SourceCache(index), index.direct_file(str(path)))


def test_a_member_that_fails_its_checksum_is_refused(tmp_path):
    wheel = wheel_of(tmp_path, {"a.py": "good = 1"}, lambda data: data.replace(b"good", b"evil"))
    with pytest.raises(InputError, match=r"a\.py fails its checksum"):
        wheel.text("a.py")


PIECES = [
    "from transformers import A, B as C\n",
    "from transformers.models.x import (\n    D,  # (not) E\n    F as G,\n)\n",
    "from transformers import H, \\\n    I\n",
    "if TYPE_CHECKING:\n    from transformers import J\n",
    "try:\n    from transformers import K\nexcept ImportError:\n    pass\n",
    '"""\nfrom transformers import L\n"""\n',
    "# from transformers import M\n",
    "from transformers_extra import N\n",
]


def test_imports_are_those_that_the_parser_finds_at_the_top_level(tmp_path):
    pick = random.Random(12)
    texts = {f"m{n}": "".join(pick.choices(PIECES, k=4)) for n in range(40)}
    wheel = wheel_of(tmp_path, {f"{name}.py": text for name, text in texts.items()})
    assert import_facts(wheel, texts, ()) == {
        Fact("imports", name, f"{node.module}:{alias.name}")
        for name, text in texts.items()
        for node in ast.parse(text).body
        if isinstance(node, ast.ImportFrom) and node.module != "transformers_extra"
        for alias in node.names
    }


PARSER = """
from .config import Config, Format, GROWN
def add(parser, own=["a"]):
    parser.add_argument("--format", choices=[f.value for f in Format])
    parser.add_argument("--converted", type=alias, choices=["a"])
    parser.add_argument("--grown", choices=GROWN)
    parser.add_argument("--own", choices=own)
    kwargs = get_kwargs(Config)
    parser.add_argument("--closed", **kwargs["closed"])
    parser.add_argument("--open", **kwargs["open"])
    parser.add_argument("--cycle", **kwargs["cycle"])
    kwargs["changed"]["choices"] += ["c"]
    parser.add_argument("--changed", **kwargs["changed"])
"""
CONFIG = """
Inner = Literal["a"]
Cycle = Literal[Cycle]
GROWN = ["a"]
if other():
    GROWN.append("b")
class Format(Enum):
    ONE = "one"
class Config:
    closed: Literal[Inner, "b"] | None = None
    changed: Inner = "a"
    open: Inner | str = "a"
    cycle: Cycle = "a"
"""
BACKENDS = """
class Names(Enum):
    NEW = "demo.backends.New"
    EMPTY = ""
class Base:
    @classmethod
    def supports_dtype(cls, dtype): return dtype in cls.dtypes
class New(Base):
    dtypes = [torch.half]
    @classmethod
    def supports_compute_capability(cls, capability):
        if capability.major == 12:
            return machine_has_it()
        return capability >= DeviceCapability(9, 0)
"""


def test_choices_are_measured_only_beyond_doubt(tmp_path):
    wheel = wheel_of(tmp_path, {"demo/parser.py": PARSER, "demo/config.py": CONFIG})
    found = {fact[1:] for fact in choice_facts(wheel, ["demo/parser.py"])}
    assert found == {("--format", "one"), ("--closed", "a"), ("--closed", "b")}


def test_a_backend_refuses_only_what_its_source_decides(tmp_path):
    files = ("demo/backends.py",)
    spec = Backends(files, "Names", files, "Names", (), (80, 90, 120), ("float16", "float32"))
    found = {fact[1:] for fact in backend_facts(wheel_of(tmp_path, {files[0]: BACKENDS}), spec)}
    assert found == {("NEW sm", "80"), ("NEW dtype", "float32"), ("EMPTY sm", "80 90 120")}
