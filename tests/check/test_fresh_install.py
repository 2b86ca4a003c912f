"""What fails if the libraries that an input leaves open are at their newest."""

import pytest

from stackpin._commands.check import check
from stackpin._core.target import TargetSpec

HUB = "transformers-hub-1"


@pytest.fixture
def fresh(matrix, tmp_path):
    def run(text, name="requirements.txt"):
        (path := tmp_path / name).write_text(text if "\n" in text else text.replace(" ", "\n"))
        (stack,) = check([path], TargetSpec.of(gpus=["a100"], python="3.10"), matrix).stacks
        return {each.id: each for each in stack.findings if "is not pinned" in each.message}

    return run


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ("diffusers==0.25.0 huggingface-hub", {"diffusers-hub-cached-download": "warning"}),
        ("diffusers==0.25.0 torch==2.6.0", {"diffusers-hub-cached-download": "note"}),
        ("diffusers==0.25.0 huggingface-hub<0.26", {}),
        ("torch==2.1.2 numpy", {"torch-numpy-2": "warning"}),
        ("torch==2.1.2 numpy scipy==1.10.1", {}),  # its bounds are not known
        ("torch==2.1.2 numpy numba==0.58.1", {}),
        ("facenet-pytorch torch>=2 numpy", {}),  # what holds torch back caps numpy too
        ("diffusers==0.25.0 huggingface-hub -e.", {"diffusers-hub-cached-download": "note"}),
        ("torch==2.8.0 datasets transformers<5 huggingface-hub", {}),
        ("torch transformers peft trl accelerate datasets diffusers", {}),
    ],
)
def test_an_open_library_is_taken_at_its_newest(fresh, pins, expected):
    assert {id: each.severity for id, each in fresh(pins).items()} == expected


def test_the_fix_holds_back_what_is_open(fresh):
    (found,) = fresh("transformers==4.37.2 peft torch==2.3.1").values()
    assert "peft<=" in found.fix
    assert not fresh(f"transformers==4.37.2 {found.fix.split()[1].rstrip(',.')} torch==2.3.1")


@pytest.mark.parametrize(
    ("image", "steps", "expected"),
    [
        ("python:3.10", "torch==2.1.2 numpy", ["torch-numpy-2"]),
        ("pytorch/pytorch:2.1.2-cuda12.1-cudnn8-runtime", "numpy", []),
        ("python:3.10", "--no-deps diffusers==0.25.0 torch==2.6.0", []),
        ("vllm/vllm-openai:v0.5.0", "diffusers==0.25.0", []),
        ("vllm/vllm-openai:v0.8.5", "transformers", []),
        ("vllm/vllm-openai:v0.8.5", "-U transformers", ["vllm-transformers-5-tokenizer"]),
        ("python:3.10", "-U transformers==4.57.1 huggingface-hub", []),
        ("python:3.10", "transformers==4.57.1 && pip install huggingface-hub", []),
        ("python:3.10", "transformers==4.57.1 && pip install -U huggingface-hub", [HUB]),
    ],
)
def test_what_an_image_may_hold_is_not_taken_anew(fresh, image, steps, expected):
    assert list(fresh(f"FROM {image}\nRUN pip install {steps}\n", "Dockerfile")) == expected


PROJECT = '[project]\nname = "a"\ndependencies = ["diffusers==0.25.0", "torch"]\n[tool.uv]\n'
UV = "FROM python:3.10\nRUN uv pip install --system diffusers==0.25.0 torch==2.6.0"
CONDA = "channels: [pytorch]\ndependencies:\n- pytorch=2.1.2\n- pip:\n  - numpy\n"


@pytest.mark.parametrize(
    ("name", "text", "is_found"),
    [
        ("requirements.txt", "-c old.txt\ndiffusers==0.25.0\ntorch\n", False),
        ("requirements.txt", "-c new.txt\ndiffusers==0.25.0\ntorch\n", True),
        ("pyproject.toml", PROJECT, True),
        ("pyproject.toml", f'{PROJECT}constraint-dependencies = ["huggingface-hub<0.26"]', False),
        ("pyproject.toml", f'{PROJECT}exclude-newer = "2024-03-01"', False),
        ("Dockerfile", UV, True),
        ("Dockerfile", f"{UV} --exclude-newer 2024-03-01", False),
        ("Dockerfile", f"{UV} && pip uninstall -y huggingface-hub", False),
        ("environment.yml", CONDA, False),
    ],
)
def test_what_holds_a_library_back_is_followed(fresh, tmp_path, name, text, is_found):
    (tmp_path / "old.txt").write_text("huggingface-hub==0.25.2\n")
    (tmp_path / "new.txt").write_text("huggingface-hub<1\n")
    assert bool(fresh(text, name)) == is_found


@pytest.mark.parametrize(
    ("pins", "cap"),
    [
        ("vllm==0.6.3 peft", "transformers<=4.57.6"),
        ("torch==2.1.2 transformers", "transformers<=4.55.4"),
    ],
)
def test_a_fix_does_not_lead_to_the_next_fault(fresh, pins, cap):
    assert f"Install {cap}." in [each.fix for each in fresh(pins).values()]
