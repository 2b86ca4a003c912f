"""Branches, copied projects and checkouts in Dockerfiles and scripts."""

import json
import random

import pytest

from stackpin._commands.check import check
from stackpin._core.errors import InputError
from stackpin._core.target import TargetSpec
from stackpin._inputs.detect import read_content
from stackpin._inputs.scripts.syntax import commands_in, parse
from stackpin._inputs.scripts.text_tools import regex
from tests.support.inputs import read_all

YES, NO = "pip install a==1", "pip install a==2"
PROJECT = """
[project]
name = "app"
dependencies = ["a==1"]
[project.optional-dependencies]
gpu = ["torch==2.4.0"]
more = ["b==1"]
[dependency-groups]
dev = ["d==1"]
lint = ["e==1"]
[tool.uv.sources]
torch = { index = "cu118" }
[[tool.uv.index]]
name = "cu118"
url = "https://index.test/whl/cu118"
explicit = true
"""


@pytest.fixture
def built(read, write):
    def build(body, **options):
        return read(write("Dockerfile", f"FROM base\n{body}\n".encode()), **options)

    return build


@pytest.fixture
def judged(matrix, write):
    def judge(text, gpu="h100"):
        return check([write("Dockerfile", text)], TargetSpec.of(gpus=[gpu]), matrix).stacks

    return judge


@pytest.mark.parametrize(
    "command",
    [
        f'if [ "$ON" = yes ]; then {YES}; else {NO}; fi',
        f'if [ "$ON" != yes ]; then {NO}; elif test -z "$EMPTY"; then {YES}; else {NO}; fi',
        f'if [[ $V == 12.* && ! -n $EMPTY ]]; then {YES}; fi; if [ "$EMPTY" ]; then {NO}; fi',
        f"if [[ $V =~ ^(11|12)\\.[0-9]+ ]]; then {YES}; fi",
        f"if [ ${{V%%.*}} -ge 12 -a $ON = yes ]; then {YES}; fi",
        f"if ! echo $V | grep -q '^11'; then {YES}; else {NO}; fi",
        f'case "$V" in 11.*|10.*) {NO} ;; (12.*) {YES} ;; *) {NO} ;; esac',
        f'[ "$ON" = yes ] && {YES} || {NO}',
        f'[ "$ON" = no ] && {NO} || {YES}',
        f'{YES} && test "$ON" = yes || {{ {NO}; }}',
        f'{YES}; if [ "$ON" = yes ]; then exit 0; fi; {NO}',
        f"if nvcc -V; then {YES}; else exit 1; fi",
        f"{YES}; if [ -f /etc/x ]; then apt-get install -y x; fi",
        "if [ $ON = yes ]; then N=1; else N=2; fi; pip install a==$N",
        "pip install a==$(echo $V | cut -d. -f2 | tr -d .)",
        'get() { pip install "$@"; }; unused() { pip install b; }; get a==1',
        "for n in 2 1; do pip install a==$n; done",
        "for n in 1 2; do pip install a==$n && break; done",
        'P=(a==2); P=(); P+=(a==1); pip install "${P[@]}" $EMPTY',
        "N=1; (N=2); pip install a==$N",
    ],
)
def test_a_test_is_decided_from_the_defaults(built, command):
    found = built(f"ARG ON=yes V=12.1.0 EMPTY\nRUN {command}")
    assert (found.pins, found.findings) == ({"a==1"}, [])


def test_a_stage_inherits_its_parents_arguments(read):
    assert read("FROM x AS one\nARG N=1\nFROM one\nRUN pip install a==$N").pins == {"a==1"}


@pytest.mark.parametrize(
    "test", ['[ "$TARGETARCH" = amd64 ]', '[ "$(uname -m)" != aarch64 ]', "arch | grep -q x86"]
)
def test_the_target_decides_a_test_of_the_cpu(built, test):
    body = f"ARG TARGETARCH\nRUN if {test}; then {YES}; else {NO}; fi"
    assert built(body, cpu="x86_64").pins == {"a==1"}
    assert built(body, cpu="aarch64").pins == {"a==2"}


@pytest.mark.parametrize(
    "command",
    [
        f"if nvidia-smi; then {YES}; else {NO}; fi",
        f"{YES}; python -c 'import a' || {NO}",
        f"{NO}; command -v nvcc && {YES}",
        f"has() {{ nvcc -V; }}; if has; then {YES}; else {NO}; fi",
        "if [ -d /x ]; then N=1; else N=2; fi; pip install a==$N",
        f"case $UNSET in x) {YES};; *) {NO};; esac",
    ],
)
@pytest.mark.parametrize("form", ["FROM base\nRUN {}", "#!/bin/sh\npip install a\n{}"])
def test_an_open_test_gives_both_branches(matrix, write, command, form):
    found = read_all(write("input", form.format(command)), matrix)
    assert [(each.pins, each.findings) for each in found] == [({"a==1"}, []), ({"a==2"}, [])]
    assert " (if `" in found[0].name and " (if not `" in found[1].name


def test_an_error_that_a_branch_avoids_only_warns(judged):
    def verdicts(other):
        command = f"if nvcc; then pip install torch==2.0.1; else pip install torch=={other}; fi"
        stacks = judged(f"FROM python:3.11-slim\nRUN {command}")
        return [[f.severity for f in each.findings if f.id == "no-gpu-code"] for each in stacks]

    assert verdicts("2.8.0") == [["warning"], []]
    assert verdicts("2.0.0") == [["error"], ["error"]]


def test_too_many_branches_are_reported(matrix, write):
    runs = "".join(f"RUN if x{n}; then pip install a{n}; fi\n" for n in range(30))
    found = read_all(write("Dockerfile", f"FROM base\n{runs}"), matrix)
    assert "over 24 branches" in found[-1].findings[0].message


@pytest.mark.parametrize(
    ("body", "pins"),
    [
        ("COPY . /s\nRUN pip install '/s[gpu, more]'", {"a==1", "b==1", "torch==2.4.0"}),
        ("COPY . .\nRUN uv pip install -e .[gpu]", {"a==1", "torch==2.4.0/cu118"}),
        (
            "COPY . .\nRUN pip install .[gpu] -i https://index.test/cu121",
            {"a==1", "torch==2.4.0/cu121"},
        ),
        ("COPY . .\nARG X\nRUN pip install .[more,$X]", {"a==1", "b==1"}),
        ("COPY . .\nRUN pip install c==1 && pip install --no-deps .", {"c==1"}),
        ("RUN --mount=type=bind,target=/s cd /s && pip install .", {"a==1"}),
        ("COPY . /s\nFROM other\nCOPY --from=0 /s /t\nRUN pip install /t", {"a==1"}),
        ("COPY . .\nRUN echo '-e .[more]' > r && pip install -r r", {"a==1", "b==1"}),
        ("COPY . .\nRUN sed -i 's/a==1/a==2/' pyproject.toml && pip install .", {"a==2"}),
        ("COPY . .\nRUN uv pip install -r pyproject.toml --extra more", {"a==1", "b==1"}),
        ("COPY . .\nRUN python -m build && pip install dist/*.whl", {"a==1"}),
        (
            "COPY . .\nRUN pip wheel -w /w .\nFROM x\nCOPY --from=0 /w /v\nRUN pip install /v/*",
            {"a==1"},
        ),
        ("COPY . .\nRUN uv sync", {"a==1", "d==1"}),
        ("COPY . /s\nRUN uv sync --project /s --no-dev --group lint", {"a==1", "e==1"}),
        ("COPY . .\nRUN uv sync --all-extras --no-extra gpu --no-dev", {"a==1", "b==1"}),
        ("COPY . .\nRUN uv run --no-default-groups --group lint x --extra gpu", {"a==1", "e==1"}),
        ('COPY . .\nCMD ["uv", "run", "--extra", "more", "x"]', {"a==1", "b==1", "d==1"}),
        ("COPY . .\nRUN pip install c==1 && uv run --no-sync x", {"c==1"}),
        ("COPY . .\nRUN uv export --no-dev --extra more > r && pip install -r r", {"a==1", "b==1"}),
    ],
)
def test_a_copied_project(built, write, body, pins):
    write("pyproject.toml", PROJECT)
    found = built(body)
    assert (found.pins, found.findings) == (pins, [])


def test_a_project_in_setup_cfg(built, write):
    write("setup.cfg", "[metadata]\nname = app\n[options]\ninstall_requires =\n  a==1\n")
    assert built("COPY . .\nRUN pip install .").pins == {"a==1"}


@pytest.mark.parametrize(
    ("command", "lines"),
    [
        ("sed -i '/^a=/d' r.txt && pip install -r r.txt", {"b": ("r.txt", 2)}),
        ("grep -vE '^(a|c)' r.txt > s && pip install -r s", {"b": ("r.txt", 2)}),
        ("pip install -r <(grep b r.txt)", {"b": ("r.txt", 2)}),
        ("grep b r.txt | xargs pip install", {"b": ("Dockerfile", 3)}),
        (
            "sed -i /=/d r.txt && echo c==1 >> r.txt && cp r.txt s && pip install -r s",
            {"c": ("Dockerfile", 3)},
        ),
    ],
)
def test_edited_requirements_keep_their_lines(built, write, command, lines):
    write("r.txt", "a==1\nb==1\n")
    found = built(f"COPY . .\nRUN {command}")
    places = {
        n: (p.location.file.rpartition("/")[2], p.location.line)
        for n, p in found.stack.pins.items()
    }
    assert (places, found.findings) == (lines, [])


def test_a_later_lower_bound_keeps_the_build(built):
    found = built("RUN pip install torch -i https://index.test/cu118 && pip install 'torch>=2'")
    assert found.pins == {"torch>=2/cu118"}


@pytest.mark.parametrize(
    ("command", "severity"),
    [
        ("pip install --no-deps git+https://git.test/x/logs@v1", "note"),
        ("pip install torch==2.8.0 git+https://git.test/x/logs", "note"),
        ("git clone --depth 1 https://git.test/x/logs.git && pip install --no-deps ./logs", "note"),
        ("pip install git+https://git.test/x/logs", "unknown"),  # it may bring the whole stack
        ("pip install --no-deps git+https://git.test/x/apex", "unknown"),
        ("pip install --no-deps --no-build-isolation git+https://git.test/x/logs", "unknown"),
        ("git clone https://git.test/x/flash-attention f && cd f && pip install .", "unknown"),
    ],
)
def test_a_checkout(built, command, severity):
    assert [finding.severity for finding in built(f"RUN {command}").findings] == [severity]


def test_a_clone_of_the_repository_itself(built, write):
    write(".git/config", '[remote "origin"]\n\turl = git@git.test:x/app.git\n')
    write("r.txt", "a==1")
    found = built("RUN git clone https://git.test/x/app && pip install -r app/r.txt")
    assert (found.pins, [f.severity for f in found.findings]) == ({"a==1"}, ["note"])
    assert not built("RUN git clone -b v1 https://git.test/x/app && pip install -r app/r.txt").pins


def test_a_stated_method_needs_no_model(judged):
    text = 'FROM vllm/vllm-openai:v0.35.0\nCMD ["x/y", "--quantization", "mxfp4"]'
    for gpu, errors in (("t4", ["model-quantization"]), ("a100", [])):
        assert [f.id for f in judged(text, gpu)[0].findings if f.severity == "error"] == errors


def test_prose_opens_no_block():
    script = "if you like (and you may\nfor speed\npip install a\nwhile waiting"
    assert [command.words[0].raw for command in commands_in(parse(script))].count("pip") == 1
    with pytest.raises(InputError, match="nests deeper"):
        parse("( " * 100 + ") " * 100)


def test_a_slow_pattern_is_not_run():
    assert [regex(each) for each in ("(a+)+b", "a.*b.*c.*d", "(")] == [None] * 3


def test_any_script_is_read_or_refused(matrix):
    words = [
        "if",
        "then",
        "elif",
        "else",
        "fi",
        "case",
        "in",
        "esac",
        "for",
        "while",
        "do",
        "done",
        ";",
        ";;",
        "&&",
        "||",
        "|",
        "&",
        "(",
        ")",
        "{",
        "}",
        "!",
        "[",
        "]",
        "[[",
        "]]",
        "=",
        "f()",
        "f",
        "x=(",
        "x=1",
        "$x",
        "$(echo",
        "`x`",
        "<(cat",
        ">",
        ">>",
        "<<E",
        "E",
        "'",
        '"',
        "exit",
        "break",
        "return",
        "sed",
        "-i",
        "s/a/b/",
        "grep",
        "cut",
        "echo",
        "tee",
        "cp",
        "git",
        "clone",
        "curl",
        "cd",
        "-",
        ".",
        "bash",
        "-c",
        "uv",
        "run",
        "sync",
        "make",
        "xargs",
        "pip",
        "install",
        "a==1",
        "-r",
        "-e",
        "*",
    ]
    pick, read = random.Random(15), 0
    for _ in range(400):
        text = " ".join(pick.choices([*words, "\\\n", "pip install"], k=pick.randrange(1, 30)))
        try:
            read += len(read_content(f"FROM base\nRUN {text}\n", "Dockerfile", matrix))
        except InputError as error:
            assert "heredoc" in str(error)
    assert read > 300


def test_an_extra_finds_the_project_that_is_meant(read, write):
    write(".git/HEAD", "")
    write("pyproject.toml", PROJECT)
    write("apps/web/pyproject.toml", '[project]\nname = "web"\ndependencies = ["w==1"]')
    for extra, pins, findings in (
        ("", {"w==1"}, 0),
        ("more", {"a==1", "b==1"}, 0),
        ("x", {"w==1"}, 1),
    ):
        found = read(write("apps/web/Dockerfile", f"FROM x\nCOPY . .\nRUN pip install .[{extra}]"))
        assert (found.pins, len(found.findings)) == (pins, findings)


def test_a_setup_script_that_reads_one_file(built, write):
    write(
        "setup.py", "from setuptools import setup\nsetup(install_requires=read('requirements.txt'))"
    )
    write("requirements.txt", "a==1")
    found = built("COPY . .\nRUN pip install .")
    assert (found.pins, [f.severity for f in found.findings]) == ({"a==1"}, ["note"])


def test_a_stage_for_each_cpu(read):
    text = "FROM one AS on-amd64\nFROM two AS on-arm64\nFROM on-$TARGETARCH\nRUN pip install a"
    assert (read(text).stack.image, read(text).findings) == ("one", [])
    on_arm = read(text, cpu="aarch64")
    assert on_arm.stack.image is None and "base image is two" in on_arm.findings[0].message


def test_a_variable_passes_on_an_empty_argument(built):
    body = f'ARG X\nENV X=$X Y=${{X}}\nRUN if [ -z "$X$Y" ]; then {YES}; else {NO}; fi'
    assert built(body).pins == {"a==1"}


def test_a_cuda_image_with_no_gpu_package_says_so(read):
    found = read("FROM nvidia/cuda:12.1.1-devel-ubuntu22.04\nRUN pip install some-server")
    assert [(f.severity, f.message[:14]) for f in found.findings] == [("note", "no GPU package")]


def test_a_scripts_own_library_and_arguments(built, write):
    write("tools/lib.sh", 'get() { set -- "$@" b==1; pip install "$@"; }')
    write(
        "tools/go.sh", 'HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)\n. $HERE/lib.sh\nget $1'
    )
    write("tools/lost.sh", "pip install a==1\n. $ELSEWHERE/lib.sh")
    found = built("COPY . /s\nRUN /s/tools/go.sh a==1")
    assert (found.pins, found.findings) == ({"a==1", "b==1"}, [])
    assert [f.severity for f in built("COPY . .\nRUN sh tools/lost.sh").findings] == ["unknown"]


@pytest.mark.parametrize("build", ["cpu", "cu126"])
def test_the_project_picks_a_build_from_poetrys_lock(built, write, build):
    builds = ("cpu", "cu126")
    extras = "".join(f'{each} = ["torch==2.7.1+{each}"]\n' for each in builds)
    write("pyproject.toml", f'[project]\nname = "x"\n[project.optional-dependencies]\n{extras}')
    table = '[[package]]\nname = "torch"\nversion = "2.7.1+{}"\ngroups = ["main"]\n'
    write("poetry.lock", "".join(map(table.format, builds)))
    found = built(f"COPY . .\nRUN poetry install -E {build}")
    assert (found.pins, found.findings) == ({f"torch==2.7.1+{build}"}, [])


def test_an_older_poetry_lock_installs_only_the_chosen_extras(built, write):
    table = '[[package]]\nname = "{}"\nversion = "1"\noptional = {}\ndependencies = {{ {} }}\n'
    rows = (("a", "false", ""), ("b", "true", 'c = "*"'), ("c", "true", ""))
    write("poetry.lock", "".join(table.format(*row) for row in rows) + '[extras]\nmore = ["b"]')
    assert built("COPY . .\nRUN poetry install").pins == {"a==1"}
    assert built("COPY . .\nRUN poetry install -E more").pins == {"a==1", "b==1", "c==1"}


def test_a_setup_script_with_literal_lists(built, write):
    write("setup.py", "setup(install_requires=['a==1'], extras_require={'more': ['b==1']})")
    found = built("COPY . .\nRUN pip install -e .[more]")
    assert (found.pins, found.findings) == ({"a==1", "b==1"}, [])


def test_a_script_that_parses_its_options(built, write):
    script = """
        quiet() { out=$(pip install "$@" 2>&1) || { echo "$out"; exit 1; }; }
        if [[ $# -eq 0 ]]; then exit 0; fi
        while [[ $# -gt 0 ]]; do
          case "$1" in --version) V=$2; shift 2;; --more) MORE=true; shift;; *) exit 1;; esac
        done
        quiet a==$V
        if $MORE; then quiet b==1; fi
    """
    write("get.sh", script)
    found = built("COPY . .\nRUN bash get.sh --more --version 2")
    assert (found.pins, found.findings) == ({"a==2", "b==1"}, [])


@pytest.mark.parametrize(
    ("lines", "is_set"),
    [
        ("export VLLM_USE_V1=0\nSERVE", True),
        ("export HF_TOKEN=abc VLLM_API_KEY=abc VLLM_USE_V1=0\nSERVE", True),
        ("A=0,1 VLLM_USE_V1=0 SERVE", True),
        ("VLLM_USE_V1=0 \\\n  python3 -m vllm.entrypoints.openai.api_server --model m", True),
        ("VLLM_USE_V1=0\nSERVE", False),
        ("# export VLLM_USE_V1=0\nSERVE", False),
        ("VLLM_USE_V1=0 python other.py\nSERVE", False),
        ("export VLLM_USE_V1=0\nunset VLLM_USE_V1\nSERVE", False),
        ('if [ -n "$OLD" ]; then\n  export VLLM_USE_V1=0\nfi\nSERVE', False),
    ],
)
def test_a_scripts_variables_count_where_they_surely_reach_the_server(write, matrix, lines, is_set):
    text = "pip install vllm==0.8.5\n" + lines.replace("SERVE", "vllm serve m --port 1")
    (found,) = read_all(write("run.sh", text), matrix)
    assert (found.stack.launch.env.get("VLLM_USE_V1") == "0") is is_set


@pytest.mark.parametrize(
    "command",
    [
        "python -m pip install -r r.txt --index-url u",
        "python3 -m venv --system-site-packages /v",
        "uv run --with torch python -m vllm.entrypoints.openai.api_server --model m",
        "uv pip install --python /v -e .",
        "conda create -n e -c c python=3.11",
        "git -C d clone -b main u d",
        "docker --context c run --gpus all -e A=1 i/j:1 --model m",
        "sudo env -u A bash -c true",
    ],
)
def test_a_command_that_is_cut_short_is_read(matrix, command):
    words = command.split()
    for end in range(1, len(words) + 1):
        for line in (
            f"RUN {' '.join(words[:end])}",
            f"ENTRYPOINT {json.dumps([*words[:end], ''])}",
        ):
            (parsed,) = read_content(f"FROM base\n{line}\n", "Dockerfile", matrix)
            assert parsed.image == "base"


def test_an_argument_without_a_name_is_passed_over(matrix):
    (parsed,) = read_content('FROM base\nARG ""\nENV A=\n', "Dockerfile", matrix)
    assert parsed.image == "base"
