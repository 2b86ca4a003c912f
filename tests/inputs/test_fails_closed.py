"""Whatever may change the GPU stack is either followed or reported."""

import json
import re

import pytest

from stackpin._commands.check import check
from stackpin._core.target import TargetSpec

CU118 = "https://index.test/whl/cu118"
START = "FROM python:3.11\nWORKDIR /app\nCOPY . .\nRUN pip install torch==2.4.0\n"
CUDA = "FROM nvidia/cuda:12.8.1-runtime-ubuntu22.04\nRUN apt-get install -y git\n"
IMAGE = "FROM pytorch/pytorch:2.4.0-cuda12.1-cudnn9-runtime\n"
PROJECT = '[project]\nname = "a"\ndependencies = ["torch==2.6.0"]\n'
OLD_LOCK = """version = 1
[[package]]
name = "torch"
version = "2.1.0"
source = { registry = "https://index.test/simple" }
"""
SERVICE = "services:\n  a:\n    gpus: all\n    image: vllm/vllm-openai:v0.10.0\n"


@pytest.fixture
def said(matrix, write):
    def run(text, name="Dockerfile"):
        result = check([write(name, text)], TargetSpec.of(gpus=["h100"]), matrix)
        stack = result.stacks[-1]
        pins = [f"{p.name}{p.version or p.specifier}/{p.variant or ''}" for p in stack.packages]
        found = [f"{f.severity}: {f.message}" for f in result.findings if f.id == "unread-input"]
        return " ".join([*pins, *found, f"assumed {stack.assumed_python}"])

    write("r.txt", "vllm==0.8.5\n")
    write("s.sh", "pip install vllm==0.8.5\n")
    write("pyproject.toml", PROJECT)
    return run


@pytest.fixture
def read_stacks(matrix, write):
    def run(text):
        write("pyproject.toml", PROJECT)
        result = check([write("Dockerfile", text)], TargetSpec.of(gpus=["h100"]), matrix)
        return [[str(pin.version) for pin in stack.packages] for stack in result.stacks]

    return run


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("RUN pip install --some-day torch", "unknown: `--some-day` is not followed"),
        ("RUN pip install --no-binary vllm vllm", "`--no-binary vllm` is not followed"),
        ("RUN pip install numpy --group gpu", "what `--group gpu` installs"),
        ("RUN uv sync --no-sources", "`--no-sources` is not followed"),
        ("ENV UV_OVERRIDE=r.txt\nRUN uv pip install vllm", "`--override r.txt` is not"),
        (f"RUN pip install --extra-index {CU118} torch==2.6.0", "torch2.6.0/cu118"),
        (f"ENV UV_INDEX={CU118}\nRUN uv sync", "torch2.6.0/cu118"),
        ("RUN pip install --ignore-installed torch", "torch/"),
        ("RUN echo constraint=r.txt > /etc/pip.conf && pip install vllm", "vllm0.8.5"),
        ("RUN sed -i /vllm/d *.txt && pip install -r r.txt", "may change r.txt"),
        ("RUN python fix.py r.txt && pip install -r r.txt", "may change r.txt"),
        ("RUN cat s.sh | bash", "vllm0.8.5"),
        ("RUN xargs pip install < r.txt", "vllm0.8.5"),
        ('CMD ["conda", "run", "-n", "x", "bash", "s.sh"]', "vllm0.8.5"),
        ('CMD ["uv", "run", "--with", "vllm", "a.py"]', "`uv run --with vllm` installs"),
        ("RUN apt-get install -y tensorrt", "note: the system's package tensorrt"),
        (
            "RUN uv sync && uv pip install -U torch\nCMD uv run a.py",
            "may undo the install of torch",
        ),
        ("RUN uv sync && uv pip install vllm && uv sync", "may undo the install of vllm"),
        ("RUN poetry install", "Poetry's environment and pip's"),
        ("RUN virtualenv /v && /v/bin/pip install torch", "torch/"),
        ("RUN conda create -n a && conda run -n a pip install torch", "torch/"),
        ("RUN pip freeze | xargs pip uninstall -y", "what this command uninstalls"),
        (f"{IMAGE}RUN python3.10 -m pip install lxml", "of Python 3.10 does not see the image's"),
        (f"{IMAGE}RUN ln -s python3.10 /usr/bin/python && pip install lxml", "lxml/ assumed 3.10"),
        ("RUN paddlex --install hpi-gpu", "note: what `paddlex --install hpi-gpu`"),
        (f"RUN pip install -U torch --extra-index-url {CU118}", f"input names `{CU118}`"),
        ("RUN pip install vllm --extra-index-url https://vllm.test/abc", "input names"),
        ("RUN python a_install.py | sh", "what `python a_install.py | sh` installs"),
        ("RUN pip install" + "".join(f" -r https://a.test/{n}" for n in "abc"), "2 more remote"),
        ("RUN hatch run serve", "what `hatch run serve` installs"),
        ("RUN conda install --only-deps pytorch", "`--only-deps` is not followed"),
        (
            "RUN echo 'channel_priority: disabled' > ~/.condarc && conda install pytorch",
            "`channel_priority disabled` is not followed",
        ),
        ("CMD . /data/v/bin/activate && python a.py", "does not make the environment /data/v,"),
        ("ENV PYTHONPATH=/v/lib/python3.11/site-packages\nCMD a", "the environment /v,"),
        (
            "FROM ubuntu:24.04 AS a\nRUN apt-get install cuda-toolkit-12-8\n"
            "FROM ubuntu:24.04\nCOPY --from=a dist/lib/a /usr/lib/a",
            "unknown: what is built with a CUDA toolkit",
        ),
        ("RUN uv venv -p $V && uv pip install torch==2.6.0", "assumed 3.11"),
        ("FROM python:3.12\nCOPY --from=0 /usr/local /usr/local", "needs Python ==3.11.*"),
    ],
)
def test_a_build_step_is_followed_or_reported(said, lines, expected):
    assert expected in said(START + lines)


@pytest.mark.parametrize(
    "lines",
    [
        "RUN pip install -qU --no-cache --timeout 9 --no-binary lxml lxml",
        f"ENV PIP_INDEX={CU118} UV_VERSION=1\nRUN pip install torch==2.6.0",
        "RUN cat r.txt && pip install -r r.txt && rm r.txt\nCOPY r.txt .\nRUN pip install -r r.txt",
        "RUN pip install torch==2.6.0 --extra-index-url https://a.test/llama-cpp-python/whl/cpu",
        "RUN python -m venv --system-site-packages /v\nCMD /v/bin/python a.py",
        "RUN npm install && python -m playwright install",
    ],
)
def test_what_changes_nothing_is_not_reported(said, lines):
    assert not re.search(":|/c", said(START + lines))


def test_uv_sync_does_not_find_the_systems_torch(said, write):
    write("pyproject.toml", PROJECT.replace("==2.6.0", ">=2"))
    assert said(f"{START}RUN uv sync").startswith("torch>=2/")


def test_pip_cannot_reach_the_environment_that_uv_made(read_stacks):
    found = read_stacks("FROM python:3.11\nCOPY . .\nRUN uv sync && pip install torch==2.4.0")
    assert found == [["2.6.0"], ["2.4.0"]]


@pytest.mark.parametrize(("copied", "torches"), [("a", ["2.4.0"]), ("ab", ["2.4.0", "2.6.0"])])
def test_only_the_copied_environments_are_taken(read_stacks, copied, torches):
    text = "FROM python:3.11\n"
    for name, version in (("a", "2.4.0"), ("b", "2.6.0")):
        text += f"RUN python -m venv /{name} && /{name}/bin/pip install torch=={version}\n"
    text += "FROM python:3.11\n" + "".join(f"COPY --from=0 /{n} /{n}\n" for n in copied)
    assert read_stacks(text) == [[each] for each in torches]


def test_a_lock_counts_only_while_it_is_there_and_fits(said, write):
    write("uv.lock", OLD_LOCK)
    assert "does not fit the project's torch==2.6.0" in said(f"{START}RUN uv sync")
    assert "does not fit" not in said(f"{START}RUN uv sync --frozen")
    assert "torch2.6.0" in said(f"{START}RUN rm uv.lock && uv sync")
    write(".dockerignore", "*.lock\n")
    assert "torch2.6.0" in said(f"{START}RUN uv sync")


def test_a_command_with_no_packages_behind_it_is_reported(said):
    assert "unknown: no package is seen" in said(f'{CUDA}CMD ["uv", "run", "a.py"]')
    assert ":" not in said(f'{CUDA}CMD ["bash"]')


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("compose.yaml", f"{SERVICE}    post_start: [{{command: pip install x}}]", "hook"),
        ("compose.yaml", f"{SERVICE}    volumes: [./v:/opt/venv]", "mounted at /opt/venv"),
        ("compose.yaml", f"{SERVICE}    entrypoint: [bash, /run]", "/run is not there"),
        ("requirements.txt", f"torch==2.6.0 --index-url {CU118}", "pip ignores --index-url"),
        ("pyproject.toml", f'{PROJECT}[tool.uv.pip]\nindex-url = "{CU118}"', "no package is bound"),
        ("pyproject.toml", f'{PROJECT}[tool.uv]\nresolution = "lowest"', "is not followed"),
        ("pyproject.toml", f'{PROJECT}[tool.hatch.envs.a]\ndependencies = ["vllm"]', "hatch's"),
        ("environment.yml", "dependencies: [numpy, pip: torch]", "`pip:` is not understood"),
    ],
)
def test_other_files_report_what_is_passed_over(said, name, text, expected):
    assert expected in said(text, name)


def test_extends_adds_to_the_arguments_of_a_build(said, write):
    write("Dockerfile", "FROM python:3.11\nARG T=2.4.0\nRUN pip install torch==$T")
    base = "b: {build: {context: ., args: [T=2.6.0]}}"
    own = "a: {extends: b, gpus: all, build: {args: {U: 1}}}"
    assert "torch2.6.0" in said(f"services:\n  {base}\n  {own}\n", "compose.yaml")


def test_an_init_container_may_hand_over_packages(said):
    server = {"image": "vllm/vllm-openai:v0.10.0", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    first = {"name": "i", "image": "python:3.12", "args": ["pip install --target /d vllm"]}
    spec = {"initContainers": [first], "containers": [server]}
    pod = json.dumps({"apiVersion": "v1", "kind": "Pod", "spec": spec})
    assert "what the container i installs" in said(pod, "pod.json")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (f'os.environ["PIP_INDEX_URL"] = "{CU118}"', "torch2.6.0/cu118"),
        ('run([sys.executable, "-m", "pip",\n  "install", "vllm"])', "is not known"),
        ("%run other.ipynb", "is not known"),
    ],
)
def test_a_notebooks_python_is_followed_or_reported(said, cell, expected):
    cells = [{"cell_type": "code", "source": s} for s in (cell, "!pip install torch==2.6.0")]
    assert expected in said(json.dumps({"nbformat": 4, "cells": cells}), "n.ipynb")


@pytest.mark.parametrize(("extra", "warns"), [("", True), ("[and-cuda]", False)])
def test_tensorflow_needs_cuda_from_its_extra_or_the_image(matrix, write, extra, warns):
    path = write("Dockerfile", f"FROM python:3.11\nRUN pip install tensorflow{extra}==2.17.0")
    found = check([path], TargetSpec.of(gpus=["h100"]), matrix).findings
    assert any("needs libcublas.so.12" in each.message for each in found) == warns


@pytest.mark.parametrize(
    ("between", "python"), [("true", "3.11"), ("ln -sf python3.9 /usr/local/bin/python", "3.9")]
)
def test_a_python_that_one_command_names_is_not_pips(matrix, write, between, python):
    text = f"FROM python:3.11\nRUN python3.9 -m pip install lxml && {between} && pip install torch"
    result = check([write("Dockerfile", text)], TargetSpec.of(gpus=["h100"]), matrix)
    assert result.stacks[0].target.python == python


@pytest.mark.parametrize(
    "lines",
    [
        "pip install torch==2.4.0 && pipx install torch==2.6.0",
        "uv tool install torch==2.6.0 && pip install torch==2.4.0",
        "pip install torch==2.4.0 && pipx install a && pipx inject a torch==2.6.0",
    ],
)
def test_a_tool_has_its_own_environment(read_stacks, lines):
    first, second = read_stacks(f"FROM python:3.11\nRUN {lines}")
    assert ("2.4.0" in first) != ("2.6.0" in first) and ("2.4.0" in second) != ("2.6.0" in second)


@pytest.mark.parametrize(
    "setting",
    [
        "conda config --add channels conda-forge",
        "echo 'channels: [conda-forge, defaults]' > /root/.condarc",
    ],
)
def test_conda_takes_the_channels_of_its_settings(matrix, write, setting):
    path = write("Dockerfile", f"FROM python:3.11\nRUN {setting} && conda install pytorch=2.4.0")
    found = check([path], TargetSpec.of(gpus=["h100"]), matrix).findings
    assert any("conda-forge" in each.message for each in found)


@pytest.mark.parametrize(
    ("command", "is_said"),
    [("supervisord -c s.conf", True), ("npm run a", True), ("npm run b", False)],
)
def test_a_runner_that_is_set_to_install_is_reported(said, write, command, is_said):
    write("s.conf", "[program:a]\ncommand=bash /app/s.sh\n")
    write("package.json", '{"scripts": {\n"a": "pip install vllm",\n"b": "vite"}}')
    assert (f"`{command}` installs" in said(f"{START}CMD {command}")) == is_said


def test_uv_toml_is_reported_only_where_it_is_not_followed(said, write):
    write("uv.toml", f'[[index]]\nurl = "{CU118}"')
    assert "uv.toml is not followed" in said(PROJECT, "pyproject.toml")
    assert said(f"{START}RUN uv sync").startswith("torch2.6.0/cu118 assumed")
    write("uv.toml", "native-tls = true")
    assert ":" not in said(PROJECT, "pyproject.toml")


def test_compose_finds_a_lower_case_dockerfile_and_its_platform(matrix, write):
    write("dockerfile", START)
    path = write("compose.yaml", "services:\n  a: {build: {context: ., platforms: [linux/arm64]}}")
    (stack,) = check([path], TargetSpec.of(gpus=["h100"]), matrix).stacks
    assert (stack.target.cpu, str(stack.packages[0].version)) == ("aarch64", "2.4.0")


def test_the_first_arguments_know_the_platform(said):
    stage = "FROM python:3.11 AS amd64\nRUN pip install torch==2.4.0"
    assert said(f"ARG F=${{TARGETARCH}}\n{stage}\nFROM $F").startswith("torch2.4.0/ assumed")


def test_a_listing_is_no_test(read_stacks):
    assert len(read_stacks(f"{START}RUN ls -l /a && pip install torch==2.6.0; true")) == 1


def test_what_is_injected_into_a_folders_tool_stays_with_it(read_stacks):
    text = "FROM python:3.11\nCOPY . .\nRUN pip install b; pipx install .; pipx inject a vllm"
    assert len(read_stacks(text)) == 1
