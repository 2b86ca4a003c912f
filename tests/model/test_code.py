"""A model's own code is read, and held to the stack that loads it."""

import os

import pytest
from msgspec.structs import replace
from packaging.version import Version

from stackpin._core.model import Model
from stackpin._core.stack import Launch
from stackpin._judge import Judge
from stackpin._model.code import MAX_CODE_BYTES, MOST_FILES
from stackpin._model.read import read_model
from tests.support.judging import only, severities, stack, target, verdict
from tests.support.models import COMMIT, dense, serving, write

GONE = "from transformers.pytorch_utils import is_torch_greater_or_equal_than_1_13\n"  # in 4.48.0
OLD_PAD = "class Own:\n def _pad(self, encoded_inputs, max_length=None): pass\n"
LATE = """
class Own(PreTrainedTokenizer):
    def __init__(self):
        {}
        {}
    def vocab_size(self):
        '''Its length.'''
        return len(self.sp_model)
    def get_vocab(self):
        return range(self.vocab_size)
"""
STEPS = ("super().__init__()", "self.sp_model = load()")


def files(code="", tokenizer=None, kind="own", reference="net.Own", **more):
    found = {
        "config.json": dense(kind, auto_map={"AutoConfig": "conf.Own", "AutoModel": reference}),
        "conf.py": b"class Own: pass",
        "net.py": code if isinstance(code, bytes) else f"{code}\nclass Own: pass\n".encode(),
    }
    if tokenizer:
        found["tokenizer_config.json"] = {"auto_map": {"AutoTokenizer": ["tok.Own", None]}}
        found["tok.py"] = f"Own = None\n{tokenizer}".encode()
    return found | {f"{name}.py": text.encode() for name, text in more.items()}


@pytest.fixture
def read(tmp_path, matrix):
    return lambda *args, **named: read_model(str(write(tmp_path, files(*args, **named))), matrix)


@pytest.fixture
def found(matrix):
    def judged(model, pins="transformers==4.48.0"):
        stored = Model.from_json(model.to_json())  # as a lock keeps it
        every = verdict(matrix, pins, "h100", model=stored)
        return [f for f in every if "code" in f.message or "model's" in f.message]

    return judged


@pytest.mark.parametrize(
    ("code", "more", "expected"),
    [
        (GONE, {}, "error"),
        (b"\xef\xbb\xbf" + f"{GONE}class Own: pass".replace("\n", "\r\n").encode(), {}, "error"),
        ("from .a import x", {"a": "from . import b", "b": f"from .a import y\n{GONE}"}, "error"),
        (GONE, {"kind": "llama"}, "warning"),
        (f"try:\n {GONE}except ImportError:\n pass", {}, None),
        (f"if old():\n {GONE}", {}, None),
        (f"def f():\n {GONE}", {}, None),
        (f"utils.is_torch_greater_or_equal_than_1_13 = True\n{GONE}", {}, None),
        (f"from .a import f\nf()\n{GONE}", {"a": f"def f():\n u.{GONE.split()[-1]} = 1"}, None),
        (f"vars(u)['{GONE.split()[-1]}'] = 1\n{GONE}", {}, None),
        ("", {"unused": GONE}, None),
    ],
)
def test_only_a_certain_import_is_an_error(read, found, code, more, expected):
    assert severities(found(read(code, **more))).get("missing-name") == expected


def test_the_fix_suits_every_import_and_passage(read, found):
    code = f"{GONE}from transformers.cache_utils import Cache\npast_key_values.get_max_length()"
    (change,) = only(found(read(code)), "missing-name").remedies[0].changes
    tried = ("4.35.2", "4.36.0", "4.48.1", "4.48.2", "4.49.0")
    assert list(change.new.filter(tried)) == ["4.36.0", "4.48.2"]


def test_an_alias_is_not_missing(read, found):
    code = "from transformers.tokenization_utils import PreTrainedTokenizer\n"
    code += "from transformers.tokenization_utils_fast import PreTrainedTokenizerFast"
    assert not found(read(code), "transformers==5.3.0")


@pytest.mark.parametrize(
    ("engine", "code", "tokenizer", "expected"),
    [
        ("vllm==0.7.0", GONE, None, None),
        ("vllm==0.7.0", "", GONE, "error"),
        ("sglang==0.4.3", "", GONE, "warning"),
    ],
)
def test_an_engine_loads_only_a_part(read, found, engine, code, tokenizer, expected):
    findings = found(read(code, tokenizer), f"{engine} transformers==4.48.0")
    assert severities(findings).get("missing-name") == expected


@pytest.mark.parametrize(("flags", "expected"), [((), None), (("--trust-remote-code",), "error")])
def test_a_known_type_needs_the_flag(read, found, flags, expected):
    model = read("", GONE, kind="llama")
    pins = stack("vllm==0.7.0", "transformers==4.48.0", launch=Launch((model.name, *flags)))
    assert severities(found(model, pins)).get("missing-name") == expected


@pytest.mark.parametrize("flags", [("--tokenizer", "other"), ("--skip-tokenizer-init",)])
@pytest.mark.parametrize("code", [GONE, LATE.format(*STEPS)])
def test_another_tokenizer_may_stand_in(read, found, code, flags):
    model = read("", code, kind="llama")
    launch = Launch((model.name, "--trust-remote-code", *flags))
    pins = stack("vllm==0.7.0", "transformers==4.48.0", launch=launch)
    assert set(severities(found(model, pins)).values()) == {"warning"}


@pytest.mark.parametrize(
    ("code", "pin", "expected"),
    [
        ("import os, einops", "numpy==2.0.0", "error"),
        ("def f():\n from einops import rearrange", "numpy==2.0.0", "error"),
        ("import cv2", "opencv-python==4.10.0.84", None),
        ("import acme_kernels", "numpy==2.0.0", "warning"),
        ("import acme_kernels", "acme-kernels==1", None),
        ("if is_flash_attn_2_available():\n import flash_attn", "numpy==2.0.0", None),
        ("def f():\n try:\n  import einops\n except ImportError:\n  pass", "numpy==2.0.0", None),
    ],
)
def test_a_complete_environment_has_its_packages(read, found, code, pin, expected):
    model, pins = read(code), stack("transformers==4.48.3", pin)
    assert severities(found(model, replace(pins, complete=True))).get("model-package") == expected
    assert not found(model, pins)


@pytest.mark.parametrize(
    ("tokenizer", "expected"),
    [
        (LATE.format(*STEPS), {"model-code-tokenizer-order": "error"}),
        (LATE.format(*STEPS[::-1]), {}),
        (OLD_PAD, {"model-code-padding-side": "error"}),
        (OLD_PAD.replace("max_length", "padding_side"), {}),
        (f"'''\n{OLD_PAD}'''", {}),
    ],
)
def test_the_passage_decides_and_not_the_type(read, found, tokenizer, expected):
    for kind in ("own", "baichuan", "chatglm"):
        assert severities(found(read("", tokenizer, kind))) == expected


def test_a_lone_config_is_judged_by_its_type(tmp_path, matrix, found):
    write(tmp_path, {"baichuan.json": files(kind="baichuan")["config.json"]})
    findings = found(read_model(str(tmp_path / "baichuan.json"), matrix))
    assert severities(findings) == {"own-code-tokenizer-order": "warning"}
    assert "was not read" in only(findings, "model-unjudged").message


def test_a_lock_does_not_know_a_later_rules_passage(read, found):
    model = read("", OLD_PAD, "baichuan")
    assert not found(replace(model, code=replace(model.code, searched="")))


_CHAIN = {f"m{n}": f"from .m{n + 1} import x" for n in range(MOST_FILES)}


@pytest.mark.parametrize(
    ("code", "more", "why"),
    [
        ("def (", {}, "net.py cannot be parsed"),
        (b"\xff\xfe\0", {}, "net.py cannot be parsed"),
        (b"x = " + b"+1" * 20_000, {}, "net.py cannot be parsed"),
        (b"", {}, "net.py does not define Own"),
        (b"#" * (MAX_CODE_BYTES + 1), {}, "limit of 1 MiB"),
        ("from .m0 import x", _CHAIN, f"limit of {MOST_FILES} files"),
        ("from .other import x", {}, "has no other.py"),
        ("from ..other import x", {}, "outside the model's folder"),
        ("", {"reference": "../net.Own"}, "not MODULE.CLASS"),
        ("", {"reference": {"a": 1}}, "not MODULE.CLASS"),
        ("", {"reference": "acme/base--net.Own"}, "acme/base, which is not in the hub's cache"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_code_that_cannot_be_read_is_unknown(read, found, code, more, why):
    model = read(code, **more)
    finding = only(found(model), "model-unjudged")
    assert finding.severity == "unknown" and why in finding.message
    assert finding.id not in {f.id for f in found(model, "vllm==0.7.0 transformers==4.48.3")}


def test_another_repositorys_code_is_read_from_the_cache(read, found, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    held = {"refs/main": COMMIT.encode(), f"snapshots/{COMMIT}/net.py": files(GONE)["net.py"]}
    write(tmp_path / "models--acme--base", held)
    assert severities(found(read(reference="acme/base--net.Own"))) == {"missing-name": "error"}


@pytest.mark.parametrize("reference", ["net.Own", "acme/tiny--net.Own"])
def test_it_is_read_from_the_hub(matrix, found, monkeypatch, reference):
    with serving() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        hub.files = files(GONE, reference=reference)
        model = read_model("acme/tiny", matrix)
    assert severities(found(model)) == {"missing-name": "error"}


def test_the_solver_is_told_what_the_code_needs(read, matrix):
    code = "import einops, acme_kernels\npast_key_values.get_max_length()"
    tokenizer = "import tiktoken\nfrom transformers.utils import is_torch_fx_available"
    judge = Judge(matrix, target(matrix, "h100", model=read(code, tokenizer)))
    releases = (("torch", Version("2.6.0")), ("transformers", Version("4.48.3")))
    alone = {str(a.requirement): a.fatal for r in releases for a in judge.code_requirements(*r)}
    assert alone == {
        "einops": True,
        "tiktoken": True,
        "transformers<5.0.0": True,
        "transformers<4.49.0": False,
    }
    served = {str(each.requirement) for each in judge.added_requirements("vllm", Version("0.10.0"))}
    assert served & alone.keys() == {"tiktoken", "transformers<5.0.0"}


def test_a_package_is_added_only_while_transformers_lacks_the_type(read, matrix):
    judge = Judge(matrix, target(matrix, "h100", model=read("import timm", kind="florence2")))
    assert judge.code_requirements("transformers", Version("4.48.3"))
    assert not judge.code_requirements("transformers", Version("4.57.6"))


def test_a_release_alone_is_not_refused_for_code_that_an_engine_may_skip(read, matrix):
    judge = Judge(matrix, target(matrix, "h100", model=read(GONE)))
    assert not judge.release("transformers", Version("4.48.0")).errors


def test_a_pipe_in_place_of_a_file_is_not_waited_for(tmp_path, matrix):
    folder = write(tmp_path, files())
    (folder / "net.py").unlink()
    os.mkfifo(folder / "net.py")
    assert "has no net.py" in dict(read_model(str(folder), matrix).code.unread)["model"]
