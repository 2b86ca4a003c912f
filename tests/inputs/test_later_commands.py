"""What a series of install commands leaves behind, and in which environment."""

import json

import pytest

from stackpin._core.errors import InputError
from stackpin._inputs.scripts.installs import MAX_VENVS
from stackpin._matrix import dependents

INDEX = "https://index.test/whl"
PYTHON = "FROM python:3.11\nRUN "


def said(checked, *severities):
    return {each.id: each.message for each in checked.findings if each.severity in severities}


def versions(checked):
    return {pin.name: str(pin.version) for pin in checked.packages}


@pytest.mark.parametrize(
    "command",
    [
        "conda run -n {0} pip install {1}",
        "conda activate {0} && pip install {1}",
        "/opt/conda/envs/{0}/bin/pip install {1}",
        ". /opt/{0}/bin/activate && pip install {1}",
        "uv pip install --python /opt/{0}/bin/python {1}",
    ],
)
def test_named_environments_are_judged_apart(stacks, command):
    steps = command.format("old", "torch==2.2.2"), command.format("new", "numpy==2.1.1")
    old, new = stacks(PYTHON + "\nRUN ".join(steps))
    assert (versions(old), versions(new)) == ({"torch": "2.2.2"}, {"numpy": "2.1.1"})
    assert old.name.endswith("old)")
    assert not said(old, "error")


@pytest.mark.parametrize(
    "commands",
    [
        "conda run -n a pip install torch==2.2.2 && /opt/conda/envs/a/bin/pip install numpy==2.1.1",
        "/opt/a/bin/pip install torch==2.2.2 && pip install numpy==2.1.1",
        "/usr/bin/pip install torch==2.2.2 && /usr/local/bin/pip install numpy==2.1.1",
        "/opt/tools/bin/pip install uv && /opt/a/bin/pip install torch==2.2.2 numpy==2.1.1",
    ],
)
def test_what_may_be_one_environment_is_not_split(stacks, commands):
    (only,) = stacks(PYTHON + commands)
    assert "torch-numpy-2" in said(only, "error")


def test_another_environment_is_no_branch_that_avoids_an_error(stacks):
    text = "/a/bin/pip install torch==2.0.1 && /b/bin/pip install torch==2.6.0\nRUN "
    found = stacks(PYTHON + text + "if nvidia-smi; then pip install idna; fi")
    assert {each.name.count("/a)") for each in found if said(each, "error")} == {1}


def test_environments_have_a_limit(stacks):
    commands = (f"/v{n}/bin/pip install idna" for n in range(MAX_VENVS + 1))
    with pytest.raises(InputError, match="over 50 environments"):
        stacks(PYTHON + " && ".join(commands))


def test_a_range_replaces_a_torch_that_none_of_its_releases_takes(stacks):
    (found,) = stacks(PYTHON + "pip install torch==2.0.1 && pip install 'whisperx>=3.8.1'")
    assert "torch~=2.8.0 as 2.8.0" in said(found, "note")["loose-range"]
    assert not said(found, "error", "warning")


def test_an_error_about_a_torch_that_may_be_replaced_only_warns(stacks):
    (found,) = stacks(PYTHON + "pip install torch==2.0.1 && pip install chatterbox-tts")
    assert not said(found, "error")
    (found,) = stacks(PYTHON + "pip install torch==2.0.1 && uv pip install torch whisperx")
    assert "only if that is the torch that the later" in said(found, "warning")["no-gpu-code"]


def test_torchvision_stays_behind_when_torch_is_replaced(stacks):
    (found,) = stacks(PYTHON + "pip install torch==2.7.1 torchvision && pip install torch==2.11.0")
    assert versions(found) == {"torch": "2.11.0", "torchvision": "0.22.1"}
    assert "torchvision 0.22.1" in said(found, "warning")["torch-abi"]


def test_a_loose_upper_bound_keeps_the_earlier_build(stacks):
    (found,) = stacks(PYTHON + f"pip install torch -i {INDEX}/cu118 && pip install 'torch<3'")
    assert "as 2.7.1" in said(found, "note")["loose-range"]


def test_the_torchvision_of_an_image_is_built_for_its_cuda(stacks):
    image = "pytorch/pytorch:2.5.1-cuda11.8-cudnn9-runtime"
    (found,) = stacks(f"FROM {image}\nRUN pip install torchvision")
    assert not said(found, "warning")


@pytest.mark.parametrize(("path", "is_own"), [("onnxruntime-cuda-12", True), ("mirror", False)])
def test_an_index_for_one_package_and_cuda_has_its_own_build(stacks, path, is_own):
    command = f"pip install onnxruntime-gpu==1.17.0 -i https://index.test/{path}/simple"
    (found,) = stacks(f"FROM nvidia/cuda:12.1.0-cudnn8-runtime-ubuntu22.04\nRUN {command}")
    assert ("own-build" in said(found, "unknown")) == is_own


@pytest.mark.parametrize(("beside", "is_unknown"), [("", True), ("vllm==0.11.0", False)])
def test_an_extra_that_names_an_engine_is_not_passed_over(stacks, beside, is_unknown):
    (found,) = stacks(f"otter[vllm]\n{beside}\n", "requirements.txt")
    assert ("unjudged-wheel" in said(found, "unknown")) == is_unknown


def test_a_repositorys_bindings_for_torch_are_not_torch(stacks):
    address = "git+https://git.test/acme/nets.git#subdirectory=bindings/torch"
    (found,) = stacks(PYTHON + f"pip install torch==2.6.0 && pip install '{address}'")
    assert versions(found) == {"torch": "2.6.0"}
    assert "may be built with GPU code" in said(found, "unknown")["unread-input"]


@pytest.mark.parametrize(
    "script",
    [
        'eval set -- "$(getopt -o h --long torch: -- "$@")"\n'
        'while true; do case "$1" in --torch) V=$2; shift 2;; --) shift; break;; esac; done',
        'V=${NONE:-"2.6.0"}',
        """X="$(python -c 'print(a(b(")")))')"; V=2.6.0""",
        'X="$(cat <<END\nit\'s (a (b))\nEND\n)"; V=2.6.0',
        'X="$(cut -d " " -f 1 /etc/none)"; pip install idna --log=$X; V=2.6.0',
    ],
)
def test_a_script_gives_its_version(stacks, write, script):
    write("setup.sh", f"{script}\npip install torch==$V\n")
    (found,) = stacks("FROM python:3.11\nCOPY setup.sh .\nRUN ./setup.sh --torch=2.6.0")
    assert versions(found)["torch"] == "2.6.0"
    assert not said(found, "unknown")


@pytest.mark.parametrize(
    "script",
    [
        'E=""\nparse E "$@"\nif [ -z "$E" ]; then exit 1; else pip install vllm; fi',
        "python3 -c 'import setup; setup.install_python_packages()'",
    ],
)
def test_a_script_that_installs_unseen_is_reported(stacks, write, script):
    write("setup.sh", script)
    (found,) = stacks("FROM python:3.11\nCOPY setup.sh .\nRUN pip install idna && ./setup.sh vllm")
    assert "is not known" in said(found, "unknown")["unread-input"]


def test_many_computed_requirements_are_said_once(stacks):
    values = ", ".join(f"find('p{n}')" for n in range(20))
    text = f"from setuptools import setup\nsetup(install_requires=['idna', {values}])\n"
    (found,) = stacks(text, "setup.py")
    assert [each.message[:14] for each in found.findings] == ["`find('p0')` i", "19 more values"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", f"peft==0.15.1 --hash=sha256:{'a' * 64}\n"),
        ("poetry.lock", '[[package]]\nname = "peft"\nversion = "0.15.1"\n[metadata]\n'),
        ("uv.lock", 'version = 1\n[[package]]\nname = "peft"\nversion = "0.15.1"\n'),
    ],
)
def test_a_lock_does_not_load_what_packages_bring(stacks, monkeypatch, name, text):
    monkeypatch.setattr(dependents, "_load", lambda _matrix: pytest.fail("it was loaded"))
    assert versions(stacks(text, name)[0]) == {"peft": "0.15.1"}


@pytest.mark.parametrize(("revision", "torch"), [("@main", "2.6.0"), ("@v1", None)])
def test_its_own_repositorys_address_is_this_checkout(stacks, tmp_path, write, revision, torch):
    (tmp_path / ".git").mkdir()
    write(".git/config", '[remote "origin"]\nurl = https://git.test/acme/otter.git\n')
    extras = '[project.optional-dependencies]\ngpu = ["torch==2.6.0"]\n'
    write("pyproject.toml", f'[project]\nname = "otter"\ndependencies = ["idna"]\n{extras}')
    address = f"otter[gpu]@git+https://git.test/acme/otter.git{revision}"
    assert versions(stacks(PYTHON + f"pip install '{address}'")[0]).get("torch") == torch


@pytest.mark.parametrize(
    ("path", "is_own"), [("preview", True), ("simple", False), ("vllm", False)]
)
def test_an_engine_bound_to_a_strangers_index_is_not_the_public_build(stacks, path, is_own):
    text = (
        '[project]\nname = "otter"\ndependencies = ["vllm==0.11.0"]\n'
        '[tool.uv.sources]\nvllm = { index = "own" }\n'
        f'[[tool.uv.index]]\nname = "own"\nurl = "https://index.test/{path}"\n'
    )
    assert ("own-build" in said(stacks(text, "pyproject.toml")[0], "unknown")) == is_own


def test_a_package_that_requires_torchvision_renews_it_with_torch(stacks):
    first = "pip install torch==2.7.1 torchvision"
    (found,) = stacks(PYTHON + f"{first} && pip install torch==2.8.0 timm")
    assert not said(found, "warning")


@pytest.mark.parametrize(
    ("option", "is_hidden"), [("", True), ("--system-site-packages", False)], ids=["own", "shared"]
)
@pytest.mark.parametrize("wanted", ["idna", "torch"])
def test_an_environment_of_its_own_lacks_the_images_torch(stacks, option, is_hidden, wanted):
    image = "FROM pytorch/pytorch:1.12.1-cuda11.3-cudnn8-runtime"
    path = "ENV PATH=/venv/bin:$PATH"
    build = f"RUN python -m venv {option} /venv\n{path}\nRUN pip install {wanted}"
    (only,) = stacks(f"{image} AS a\n{build}\n{image}\nCOPY --from=a /venv /venv\n{path}")
    assert ("torch 1.12.1" in said(only, "error", "warning").get("no-gpu-code", "")) != is_hidden
    is_said = any("does not see" in each.message for each in only.findings)
    assert is_said == (is_hidden and wanted != "torch")


@pytest.mark.parametrize(
    ("commands", "python"),
    [
        ("ln -s python3.11 /usr/bin/python && pip", "3.10"),
        ("ln -s python3.11 /usr/bin/python && python -m pip", "3.11"),
        ("ln -sf python3.11 /usr/bin/python3 && pip", "3.11"),
        ("ln -s python3.11 /usr/bin/python && python get-pip.py && pip", "3.11"),
        ("V=3 && apt-get install python$V-dev && pip", "3.10"),
    ],
)
def test_the_systems_pip_keeps_its_python(stacks, commands, python):
    start = "FROM ubuntu:22.04\nRUN apt-get install python3-pip && "
    (only,) = stacks(f"{start}{commands} install torch==2.6.0")
    assert only.target.python == python


@pytest.mark.parametrize(
    ("command", "is_lacking"),
    [
        ("pip install torch==2.7.0 -i", True),
        ("uv pip install torch==2.7.0 --extra-index-url", True),
        ("pip install torch==2.7.0 --extra-index-url", False),
        ("uv pip install --index-strategy unsafe-first-match torch==2.7.0 --index", False),
        ("pip install torch==2.6.0 -i", False),
    ],
)
def test_a_torch_that_its_index_lacks_is_unknown(stacks, command, is_lacking):
    (only,) = stacks(f"{PYTHON}{command} {INDEX}/cu124")
    assert ("not-on-index" in said(only, "unknown")) == is_lacking


def test_a_range_from_an_index_for_one_torch_is_not_the_newest_release(stacks):
    index = "https://flashinfer.test/whl/cu121/torch2.3/"
    (only,) = stacks(f"{PYTHON}pip install flashinfer-python -i {index}")
    assert "which version of flashinfer-python" in said(only, "unknown")["unread-input"]


@pytest.mark.parametrize(("name", "severity"), [("app", "note"), ("app[flash-attn]", "unknown")])
def test_a_checkout_with_a_name_is_reported(stacks, name, severity):
    (only,) = stacks(f"torch==2.6.0\n{name} @ git+https://git.test/a/app\n", "requirements.txt")
    assert "git.test/a/app" in said(only, severity)["unread-input"]


def test_a_notebooks_unread_installs_are_reported(stacks):
    def notebook(code):
        cells = [{"cell_type": "code", "source": code}]
        return stacks(json.dumps({"nbformat": 4, "cells": cells}), "a.ipynb")[0]

    assert said(notebook("%pip install -e {FOLDER}"), "unknown")
    first = "%pip install torch==2.6.0\n"
    assert said(notebook(first + 'sh("pip install -r more.txt")'), "unknown")
    assert not said(notebook(first + 'print("pip install more")'), "unknown")


@pytest.mark.parametrize(("flavour", "severity"), [("runtime", "warning"), ("devel", "error")])
@pytest.mark.parametrize("wanted", ["-r gone.txt", "app"])
def test_an_unread_install_may_bring_its_own_cuda(stacks, flavour, severity, wanted):
    (only,) = stacks(f"FROM nvidia/cuda:11.4.3-{flavour}-ubuntu20.04\nRUN pip install {wanted}")
    assert "image-gpu" in said(only, severity)


def test_a_later_range_replaces_torch_in_an_unknown_image_too(stacks):
    (only,) = stacks("FROM images.test/own\nRUN pip install torch==2.4.0 && pip install xformers")
    assert any("so it replaces torch==2.4.0" in each.message for each in only.findings)


def test_an_installed_dependency_is_not_taken_at_its_newest(stacks):
    image = "FROM pytorch/pytorch:2.1.2-cuda12.1-cudnn8-runtime\nRUN "
    (checked,) = stacks(image + "pip install accelerate==0.25.0 && pip install peft")
    assert "torch" not in checked.stack.pins


def test_a_brought_bound_leaves_a_torch_for_the_python(stacks):
    (checked,) = stacks("FROM python:3.8\nRUN pip install torch speechbrain")
    assert not said(checked, "error")


@pytest.mark.parametrize(
    ("image", "python", "glibc"),
    [
        ("nvidia/cuda:10.2-devel-ubuntu18.04", None, "2.27"),
        ("team/llm:ubuntu24.04-cuda12.9.1-py311-vllm0.19.0", "3.11", "2.39"),
    ],
)
def test_an_unlisted_tag_gives_its_system_and_python(stacks, image, python, glibc):
    (checked,) = stacks(f"FROM {image}")
    assert (checked.target.python, checked.target.glibc) == (python, glibc)


@pytest.mark.parametrize(
    ("line", "is_unknown"),
    [
        ("RUN rm -rf /usr/local/lib/python3.11/site-packages/nvidia/cudnn", True),
        ("RUN rm -rf /usr/local/lib/python3.11/site-packages/nvidia", True),
        ("RUN rm -rf /usr/local/lib/python3.11/site-packages/nvidia/cudnn/include", False),
        ("ADD env.tar.gz /opt/", True),
        ("RUN tar -xzf my_env.tar.gz", True),
        ("ADD weights.tar.gz /opt/", False),
        ("RUN /opt/x/bin/conda-unpack", True),
        ("RUN ansible-playbook site.yml", True),
        ("ARG CMD\nRUN $CMD", True),
        ("ARG CMD=true\nRUN $CMD", False),
    ],
)
def test_other_ways_past_the_installer_are_reported(stacks, line, is_unknown):
    (checked,) = stacks(f"{PYTHON}pip install torch==2.6.0\n{line}")
    assert ("unread-input" in said(checked, "unknown")) == is_unknown


@pytest.mark.parametrize(("name", "is_broken"), [("xformers", False), ("other", True)])
def test_uvs_dependency_metadata_replaces_a_packages_bounds(stacks, name, is_broken):
    text = '[project]\nname = "a"\ndependencies = ["xformers==0.0.31.post1", "torch==2.7.0"]\n'
    (checked,) = stacks(f'{text}[[tool.uv.dependency-metadata]]\nname = "{name}"', "pyproject.toml")
    assert ("declared-bound" in said(checked, "warning")) == is_broken


def test_a_range_that_cannot_be_installed_has_one_error(stacks):
    (checked,) = stacks("vllm>0.7.3\ntorch==2.5.1\ntransformers==4.49.0\n", "requirements.txt")
    assert [each.severity for each in checked.findings].count("error") == 1
    assert "declared-bound" in said(checked, "warning")


@pytest.mark.parametrize(("version", "is_default"), [("2.5.1", False), ("2.6.0", True)])
def test_a_build_that_the_index_lacks_is_not_named(stacks, version, is_default):
    index = "--extra-index-url https://download.pytorch.org/whl/cu121"
    (checked,) = stacks(f"{PYTHON}pip install torchaudio=={version} {index}")
    assert ("torchaudio" in checked.default_builds) == is_default


@pytest.mark.parametrize(("source", "is_broken"), [("git", False), ("registry", True)])
def test_a_locked_commit_is_not_held_to_its_releases_bounds(stacks, source, is_broken):
    entry = '[[package]]\nname = "{}"\nversion = "{}"\nsource = {{ {} = "https://a.test/b" }}\n'
    text = entry.format("unsloth", "2025.7.2", source)
    text += entry.format("unsloth-zoo", "2025.6.4", "registry")
    (checked,) = stacks(f'version = 1\nrequires-python = ">=3.12"\n{text}', "uv.lock")
    assert ("declared-bound" in said(checked, "warning")) == is_broken


@pytest.mark.parametrize(
    ("version", "arguments", "severity"),
    [
        ("0.5.4", "--model-path a/b", "error"),
        ("0.5.18", "a/b --tp 2", None),
        ("0.5.18", "--model-path a/b --mem_fraction_static 0.5", "warning"),
        ("0.5.18", "--model-path a/b --model-type diffusion --num-gpus 2", None),
    ],
)
def test_sglang_serve_is_a_start_command(stacks, version, arguments, severity):
    (checked,) = stacks(f"FROM lmsysorg/sglang:v{version}\nCMD sglang serve {arguments}")
    found = {each.id: each.severity for each in checked.findings}
    assert found.get("launch-flag") == severity
    assert "model-unjudged" in found


@pytest.mark.parametrize("patch", [1, 9])
def test_a_dump_keeps_pythons_patch_release(stacks, patch):
    text = f"PyTorch version: 2.6.0+cu124\nPython version: 3.11.{patch} (main)\n"
    (checked,) = stacks(text, "dump.txt")
    assert (checked.target.python, checked.target.patch) == ("3.11", patch)
