from pathlib import Path
from textwrap import dedent

import pytest

from stackpin._commands.check import check
from stackpin._core.target import TargetSpec
from tests.support.inputs import read_all


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = dedent(content).removeprefix("\n").encode() if isinstance(content, str) else content
        path.write_bytes(data)
        return path

    return write_file


@pytest.fixture
def read(matrix, write):
    """The one stack in a file, or in a text saved under a name that says nothing."""

    def read_one(content, **options):
        path = content if isinstance(content, Path) else write("input", content)
        (found,) = read_all(path, matrix, **options)
        return found

    return read_one


@pytest.fixture
def stacks(matrix, write):
    """What `check` makes of a text for an H100."""

    def run(text, name="Dockerfile", **target):
        return check([write(name, text)], TargetSpec.of(gpus=["h100"], **target), matrix).stacks

    return run
