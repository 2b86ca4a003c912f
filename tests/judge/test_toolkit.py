"""What is compiled at run time, and the toolkit that it takes."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from stackpin._core.needs import Need, merged

SAMPLER_OFF = {"VLLM_USE_FLASHINFER_SAMPLER": "0"}
RUNTIME = "FROM nvidia/cuda:13.0.2-runtime-ubuntu24.04\n"
INSTALL = "RUN pip install vllm==0.26.0\n"


@pytest.fixture(autouse=True)
def default_index(monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")  # the snapshot serves no other


@pytest.fixture
def check(cli, tmp_path):
    def run(text, *flags, name="input.txt", id="cuda-toolkit"):
        (tmp_path / name).write_text(text)
        done = cli("check", str(tmp_path / name), "--format", "json", *flags)
        return next((each for each in done.json["findings"] if each["id"] == id), None)

    return run


def severity(finding):
    return finding and finding["severity"]


@pytest.mark.parametrize(
    "pins, flags, expected",
    [
        ("vllm==0.26.0", "--gpu h100 --toolkit none", "error"),
        ("vllm==0.26.0", "--gpu h100 --toolkit 13.0", None),
        ("vllm==0.26.0", "--gpu h100", "note"),
        ("vllm==0.26.0", "--gpu h100 --toolkit 12.4", "warning"),
        ("vllm==0.26.0", "--gpu t4 --toolkit none", None),
        ("vllm==0.26.0 flashinfer-jit-cache==0.6.14", "--gpu h100 --toolkit none", None),
        ("vllm==0.20.2", "--gpu h100 --toolkit none", None),
        ("vllm==0.20.2", "--gpu b200 --toolkit none", "error"),
        ("vllm==0.20.2", "--gpu h100 --toolkit none --feature fp8", "warning"),
        ("vllm==0.33.0", "--gpu h100 --toolkit none", "error"),
        ("vllm==0.34.0", "--gpu h100 --toolkit none", None),
        ("vllm==0.34.0 flashinfer-cubin==0.6.13", "--gpu h100 --toolkit none", "error"),
        ("vllm==0.34.0", "--gpu a100 --toolkit 12.6", "error"),
        ("vllm==0.34.0", "--gpu a100 --toolkit 12.8", None),
        ("sglang==0.4.10", "--gpu h100 --toolkit none", None),
        ("sglang==0.5.8", "--gpu h100 --toolkit none", "warning"),
        ("sglang==0.5.9", "--gpu h100 --toolkit none", "error"),
        ("sglang==0.5.10.post1", "--gpu h100 --toolkit none", "error"),
        ("sglang==0.5.10.post1", "--gpu 5090 --toolkit 12.8", "error"),
        ("sglang==0.5.10.post1", "--gpu 5090 --toolkit 12.9", None),
        ("sglang==0.5.10.post1", "--gpu a100 --driver 535 --toolkit 13.0", "error"),
        ("torch==2.10.0", "--gpu a100 --toolkit none", None),
        ("deepspeed==0.14.0", "--gpu h100 --toolkit none", None),
        ("deepspeed==0.14.1", "--gpu h100 --toolkit none", "error"),
        ("deepspeed==0.19.4", "--gpu h100 --toolkit none", "error"),
        ("deepspeed==0.19.5", "--gpu h100 --toolkit none", None),
        ("deepspeed==0.16.9", "--gpu b200 --toolkit 12.4", None),
    ],
)
def test_a_toolkit_is_judged_by_release_and_gpu(check, pins, flags, expected):
    assert severity(check("\n".join(pins.split()), *flags.split())) == expected


def test_the_remedy_is_the_setting_that_avoids_it(check):
    found = check("vllm==0.26.0", "--gpu", "h100", "--toolkit", "none")
    assert found["remedies"][0]["env"] == SAMPLER_OFF


@pytest.mark.parametrize(
    "text, expected",
    [
        (RUNTIME + INSTALL, "error"),
        ("FROM python:3.12-slim\n" + INSTALL, "error"),
        (RUNTIME.replace("runtime", "devel") + INSTALL, None),
        (RUNTIME + "ENV VLLM_USE_FLASHINFER_SAMPLER=0\n" + INSTALL, None),
        (RUNTIME + "RUN apt-get install -y \\\n cuda-nvcc-13-0\n" + INSTALL, None),
        (RUNTIME + "ARG V=11-4\nRUN apt-get install cuda-toolkit-${V}\n" + INSTALL, "error"),
        (RUNTIME + "RUN apt-get install -y nvidia-cuda-toolkit\n" + INSTALL, None),
        (RUNTIME + "COPY --from=other /usr/local/cuda /usr/local/cuda\n" + INSTALL, None),
        (RUNTIME + "RUN pip install cuda-toolkit==13.0.2\n" + INSTALL, "error"),
        ("FROM x AS a\nRUN apt install cuda-toolkit-13-0\n" + RUNTIME + INSTALL, "error"),
        (RUNTIME + "RUN microdnf install -y cuda-nvcc\n" + INSTALL, None),
        (RUNTIME + "ENV DS_IGNORE_CUDA_DETECTION=1\nRUN pip install deepspeed==0.18.8", "error"),
        (RUNTIME + "ENV DS_IGNORE_CUDA_DETECTION=1\nRUN pip install deepspeed==0.18.9", None),
        ("FROM vllm/vllm-openai:v0.26.0\n", None),
        ("FROM example.test/base:1\n" + INSTALL, "note"),
    ],
)
def test_an_images_toolkit_is_judged(check, text, expected):
    assert severity(check(text, "--gpu", "h100", name="Dockerfile")) == expected


SLIM, APT = "FROM python:3.12-slim\n", "RUN apt-get install -y --no-install-recommends "


@pytest.mark.parametrize(
    "text, expected",
    [
        (SLIM + INSTALL, "warning"),
        (RUNTIME + APT + "python3-pip\n" + INSTALL, "warning"),
        (f"{SLIM}{APT}gcc\n{SLIM}{INSTALL}", "warning"),
        (f"FROM python:3.12-slim AS a\n{APT}gcc\nFROM a\n{INSTALL}", None),
        (RUNTIME + "RUN apt-get install -y python3-pip\n" + INSTALL, None),
        (SLIM + APT + "$TOOLS\n" + INSTALL, None),
        (SLIM + "RUN ./prepare.sh\n" + INSTALL, None),
        (SLIM + "COPY --from=other /usr /usr\n" + INSTALL, None),
        ("FROM python:3.12\n" + INSTALL, None),
        (SLIM + "RUN pip install torch==2.11.0\n", None),  # nothing there calls triton
    ],
)
def test_an_image_without_a_c_compiler(check, text, expected):
    assert severity(check(text, "--gpu", "h100", name="Dockerfile", id="c-compiler")) == expected


SGLANG = "RUN pip install sglang==0.5.4\n"
OPENCV = "RUN pip install torch==2.5.1 opencv-python==4.11.0.86\n"
HEADLESS = "opencv-python-headless==4.11.0.86\n"
LIGHTGBM = "RUN pip install torch==2.5.1 lightgbm==4.6.0\n"
UBI = "FROM nvidia/cuda:12.4.1-runtime-ubi9\n"
CODEC = "RUN pip install torchcodec==0.14.0 "


@pytest.mark.parametrize(
    "text, expected",
    [
        (RUNTIME + APT + "python3-pip\n" + SGLANG, "warning"),
        (f"{RUNTIME}{APT}libnuma1\n{RUNTIME}{SGLANG}", "warning"),
        (RUNTIME + APT + "python3-pip numactl\n" + SGLANG, None),
        (RUNTIME + APT + "$TOOLS\n" + SGLANG, None),
        (RUNTIME + "RUN ./prepare.sh\n" + SGLANG, None),
        (RUNTIME + "COPY --from=other /usr/lib /usr/lib\n" + SGLANG, None),
        ("FROM python:3.12\n" + SGLANG, None),
        (SLIM + APT + "libglib2.0-0\n" + OPENCV, "warning"),
        (SLIM + APT + "libgl1\n" + OPENCV, "warning"),
        (SLIM + APT + "libgl1 libglib2.0-0\n" + OPENCV, None),
        (SLIM + OPENCV.replace("opencv", "opencv-contrib"), "warning"),
        (SLIM + OPENCV.replace("\n", f" {HEADLESS}"), "warning"),
        (SLIM + OPENCV + f"RUN pip install {HEADLESS}", None),
        (SLIM + LIGHTGBM, "warning"),
        (SLIM + APT + "g++\n" + LIGHTGBM, None),
        (RUNTIME.replace("runtime", "devel") + LIGHTGBM, None),
        (UBI + "RUN microdnf install -y mesa-libGL\n" + OPENCV, None),
        (SLIM + CODEC + "torch==2.11.0", "warning"),
        (SLIM + APT + "ffmpeg\n" + CODEC + "torch==2.11.0", None),
        (SLIM + CODEC + "vllm==0.25.0", "warning"),
        (SLIM + CODEC + "vllm==0.26.0", None),
    ],
)
def test_an_image_without_a_library_of_the_system(check, text, expected):
    found = check(text, "--gpu", "h100", name="Dockerfile", id="system-library")
    assert severity(found) == expected


@pytest.mark.parametrize(
    "text, expected",
    [
        ("FROM {runtime}\nRUN pip install torch==2.5.1 flash-attn", "warning"),
        ("FROM {devel}\nRUN pip install torch==2.5.1 flash-attn", None),
        ("FROM {runtime}\nRUN pip install flash-attn==2.8.3 -f https://wheels.example/", None),
        (
            "FROM {devel} AS build\nRUN python -m venv /v && /v/bin/pip install flash-attn==2.8.3\n"
            "FROM {runtime}\nCOPY --from=build /v /v",
            None,
        ),
    ],
)
def test_an_image_that_cannot_compile_what_it_installs(check, text, expected):
    images = {kind: f"nvidia/cuda:12.4.1-{kind}-ubuntu22.04" for kind in ("runtime", "devel")}
    assert severity(check(text.format(**images), "--gpu", "h100", name="Dockerfile")) == expected


def test_a_pin_that_the_snapshot_holds_needs_no_index(cli):
    run = cli("resolve", "--offline", "--gpu", "h100", "--engine", "vllm", "torch==2.11.0")
    assert (run.code, "\nvllm==0.26.0 " in run.out) == (0, True)


@pytest.mark.parametrize(
    "lines, expected",
    [
        ("CUDA runtime version         : 11.5.119", "error"),
        ("CUDA runtime version: 13.0.88", None),
        ("CUDA runtime version: Could not collect", "note"),
        ("CUDA runtime version: 11.5.119\nCUDA_HOME=/usr/local/cuda-13.0", None),
        ("NVCC: Cuda compilation tools, release 11.5, V11.5.119", "error"),
        ("CUDA_HOME: None", "error"),
    ],
)
def test_a_dumps_toolkit_is_judged(check, lines, expected):
    dump = f"GPU 0: NVIDIA H100 80GB HBM3\n{lines}\n[pip3] vllm==0.26.0\n"
    assert severity(check(dump)) == expected


def test_nvcc_of_another_minor_than_its_headers(check):
    pins = "nvidia-cuda-runtime==13.0.96\nnvidia-cuda-nvcc=={}\n"
    alone = ("--gpu", "h100", "--toolkit", "none")
    assert check(pins.format("13.0.88"), *alone, id="nvcc-parts") is None
    assert severity(check(pins.format("13.3.73"), *alone, id="nvcc-parts")) == "note"
    taken = pins.format("13.3.73") + "sglang==1.0.1"
    assert severity(check(taken, *alone, id="nvcc-parts")) == "error"


def lock(cli, *flags):
    return cli("resolve", "--offline", "--format", "json", *flags).json


@pytest.mark.parametrize("gpu, offered", [("a100", False), ("l4", True)])
def test_triton_is_offered_only_where_it_takes_the_cache(check, gpu, offered):
    found = check("vllm==0.26.0", "--gpu", gpu, "--toolkit", "none", "--feature", "fp8-kv-cache")
    assert ("TRITON_ATTN" in str(found)) == offered


def test_resolve_avoids_a_toolkit_that_nobody_stated(cli):
    found = lock(cli, "--gpu", "b200", "--engine", "vllm")
    assert found["launch"] == {"args": ["--attention-backend", "TRITON_ATTN"], "env": SAMPLER_OFF}
    assert [need["name"] for need in found["needs"]] == ["c-compiler", "python-headers"]
    pins = {package["name"]: package["version"] for package in found["packages"]}
    assert pins["nvidia-cuda-nvcc"].split(".")[:2] == pins["nvidia-cuda-runtime"].split(".")[:2]


@pytest.mark.parametrize("flags", [["--toolkit", "13.0"], ["--feature", "flashinfer"]])
def test_resolve_keeps_the_kernels_that_are_wanted_or_can_be_had(cli, flags):
    found = lock(cli, "--gpu", "b200", "--engine", "vllm", *flags)
    assert "TRITON_ATTN" not in found["launch"]["args"]
    assert (found["needs"][0]["name"], found["needs"][0]["version"]) == ("cuda-toolkit", ">=12.8")


def test_no_flag_is_added_where_a_toolkit_is_needed_anyway(cli):
    found = lock(cli, "--gpu", "a100", "--driver", "535", "--engine", "sglang")
    assert found["launch"] == {"args": [], "env": {}}
    assert found["needs"][0]["version"] == ">=12.6,<13.0"


@pytest.mark.parametrize(
    "flags, base, avoids",
    [
        ("--gpu 5090 --driver 575 --engine sglang", "12.9.1-devel", False),
        ("--gpu b200 --engine vllm", "-devel", False),
        ("--gpu b200 --engine vllm --toolkit none", "-base", True),
    ],
)
def test_a_dockerfiles_base_meets_the_needs(cli, tmp_path, flags, base, avoids):
    path = tmp_path / "Dockerfile"
    assert cli("resolve", "--offline", "-o", str(path), *flags.split()).code == 0
    assert base in next(line for line in path.read_text().splitlines() if line[:5] == "FROM ")
    assert ("TRITON_ATTN" in path.read_text()) == avoids
    assert cli("check", "--strict", str(path)).code == 0


def test_a_lock_from_before_needs_is_not_stale(cli, tmp_path):
    path = tmp_path / "lock.txt"
    command = ("resolve", "--offline", "--gpu", "h100", "--engine", "vllm", "-o", str(path))
    cli(*command)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if not line.startswith("# launch")))
    assert cli(*command, "--check").code == 1
    path.write_text("".join(x for x in lines if not x.startswith(("# launch", "# needs"))))
    assert cli(*command, "--check").code == 0


@pytest.mark.parametrize(("cuda", "code"), [("12.6.3", 0), ("11.8.0", 1)])
def test_a_dockerfile_from_before_needs_keeps_a_base_of_its_major(cli, tmp_path, cuda, code):
    path = tmp_path / "Dockerfile"
    command = ("resolve", "--offline", "--gpu", "v100", "--engine", "torch", "-o", str(path))
    cli(*command)
    text = re.sub(r"(?m)^# (needs|min-driver):.*\n", "", path.read_text())
    path.write_text(re.sub(r"nvidia/cuda:[\d.]+", f"nvidia/cuda:{cuda}", text))
    assert cli(*command, "--check").code == code


@pytest.mark.parametrize("text", ["", "12", "580.65", "12.x", "yes"])
def test_a_bad_toolkit_is_named(cli, text):
    run = cli("resolve", "--offline", "--gpu", "h100", "--engine", "vllm", "--toolkit", text)
    assert (run.code, "--toolkit" in run.err) == (2, True)


RELEASES = st.sampled_from(["11.8", "12.6", "12.10", "13.0"])


@given(
    st.lists(st.tuples(st.sampled_from([">=", "<"]), RELEASES).map("".join), min_size=1), RELEASES
)
def test_merged_needs_admit_what_all_of_them_do(ranges, release):
    (need,) = merged(Need("cuda-toolkit", text, "why") for text in ranges)
    assert (release in SpecifierSet(need.version)) == (release in SpecifierSet(",".join(ranges)))


def test_the_stack_that_served_without_a_toolkit_is_graded_by_that_run(cli):
    request = ("--gpu", "h100", "--engine", "vllm==0.26.0")
    for flags, toolkit in (((), "none"), (("--toolkit", "13.0"), "13.0")):
        summary = " ".join(cli("resolve", "--offline", *request, *flags).err.split())
        assert f"hardware: stackpin verify for H200 (CUDA toolkit: {toolkit})" in summary


def test_another_system_gets_no_debian_advice(check):
    found = check(UBI + OPENCV, "--gpu", "h100", name="Dockerfile", id="system-library")
    assert "package for libGL in" in found["fix"]
