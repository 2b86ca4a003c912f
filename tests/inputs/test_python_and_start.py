"""Which Python a build installs for, and what a container runs as it starts."""

import json

import pytest

from stackpin._output.check import check_summary

CUDA = "FROM nvidia/cuda:12.4.1-runtime-ubuntu22.04\n"
TORCH = "pip install torch==2.6.0"


def unknown(stack):
    return " ".join(each.message for each in stack.findings if each.severity == "unknown")


@pytest.mark.parametrize(
    ("wanted", "command", "python", "refuses"),
    [
        (">=3.10", "uv sync", "3.10,", False),
        (">=3.11", "uv sync", "3.12 (assumed)", False),
        (">=3.13", "uv sync", "3.13 (assumed)", False),
        (">=3.11", "uv venv -p 3.10 && uv sync", "3.12 (assumed)", False),
        (">=3.11,<3.12", "uv sync", "3.11,", False),
        (">=3.11", "echo 3.13 > .python-version && uv sync", "3.13,", False),
        (">=3.11", "echo 3.10 > .python-version && uv sync", "3.10,", True),
        (">=3.11", "UV_PYTHON_DOWNLOADS=never uv sync", "3.12 (assumed)", True),
        (">=3.11", "uv export -o r.txt && pip install -r r.txt", "3.10,", False),
    ],
)
def test_the_project_decides_uvs_python(stacks, write, wanted, command, python, refuses):
    project = f'name = "a"\nrequires-python = "{wanted}"\ndependencies = ["torch==2.6.0"]'
    write("pyproject.toml", f"[project]\n{project}\n")
    (stack,) = stacks(f"FROM python:3.10\nCOPY . .\nRUN {command}")
    assert f"Python {python}" in check_summary(stack, False)
    assert ("may refuse" in unknown(stack)) == refuses


@pytest.mark.parametrize(
    ("command", "python"),
    [
        ("python3.9 get-pip.py", "3.9"),
        ("curl -sS https://bootstrap.pypa.io/get-pip.py | python3.11", "3.11"),
        ("python3.9 get-pip.py && python3.11 /tmp/get-pip.py", "3.11"),
        ("python3.9 get-pip.py && python3.11 -m venv /v && . /v/bin/activate", "3.11"),
        ("python3.9 get-pip.py && python3 get-pip.py", None),
    ],
)
def test_get_pip_gives_pip_its_python(stacks, command, python):
    (stack,) = stacks(f"{CUDA}RUN {command}\nRUN {TORCH}")
    assert stack.target.python == python


@pytest.mark.parametrize(
    "start",
    [
        'CMD ["/opt/absent.sh"]',
        'CMD ["/start"]',
        "CMD $launcher --port 80",
        'ENTRYPOINT ["/entry.sh"]\nCMD ["/opt/absent.sh"]',
        'ENTRYPOINT ["/entry.sh"]\nCMD ["/up.sh"]',
    ],
)
def test_an_unread_start_is_unknown_in_a_bare_image(stacks, write, start):
    write("entry.sh", '#!/bin/sh\nexec gosu app env A=b "$@"\n')
    write("up.sh", "#!/bin/sh\n${tool} serve\n")
    assert unknown(stacks(f"{CUDA}COPY . /\n{start}")[0])
    assert not unknown(stacks(f"{CUDA}COPY . /\nRUN {TORCH}\n{start}")[0])


def test_compose_falls_back_to_a_lower_case_dockerfile(stacks, write):
    write("dockerfile", f"{CUDA}RUN {TORCH}")
    (stack,) = stacks("services:\n  a:\n    build: .\n", "compose.yaml")
    assert [pin.name for pin in stack.packages] == ["torch"]


def test_a_loop_over_folders_is_no_branch(stacks):
    loop = 'for d in /n/*/; do if [ -f "$d/r.txt" ]; then pip install -r "$d/r.txt"; fi; done'
    (stack,) = stacks(f"{CUDA}RUN {TORCH} && git clone https://a.test/n.git /n\nRUN {loop}")
    assert "r.txt" in unknown(stack)


def test_a_notebooks_branches_are_named_by_its_conditions(stacks):
    lines = ["if COLAB:  # hosted\n", f"    !{TORCH}\n", "else:\n", "    !pip install torch==2.5.1"]
    notebook = {"nbformat": 4, "cells": [{"cell_type": "code", "source": lines}]}
    first, second = stacks(json.dumps(notebook, indent=1), "a.ipynb")
    assert first.name.endswith("(if `COLAB`)") and second.name.endswith("(if not `COLAB`)")


def test_the_summary_agrees_with_its_stack(stacks):
    (faulted,) = stacks("tensorrt==9.3.0\ntensorrt-libs==9.2.0\n", "requirements.txt")
    assert "None of them" not in check_summary(faulted, False)
    (conda,) = stacks("name: a\ndependencies:\n  - libnewt=1.0\n", "environment.yml")
    assert "stackpin resolve" not in check_summary(conda, False)
