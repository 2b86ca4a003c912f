import io
import sys

import pytest

from tests.support.binaries import container, library
from tests.support.index import LoopbackIndex
from tests.support.inputs import FILES

NO_VOLTA = "numpy==2.2.6\ntorch==2.11.0\n"
SMI = FILES / "nvidia-smi.txt"  # a V100 on driver 525
HEADER = "# stackpin lock, format 1\n# target: --gpu v100 --driver 535 --python 3.11 {}\n"
TRITONSERVER = "nvcr.io/nvidia/tritonserver:{}-trtllm-python-py3".format


def gpus(document):
    return [gpu["sm"] for gpu in document["target"]["gpus"]]


def ids(document):
    return [finding["id"] for finding in document["findings"]]


def test_an_error_has_its_place_and_exits_1(cli, check, save):
    found = check(save("r.txt", NO_VOLTA), "--gpu", "v100")
    assert (found["code"], found["schema"], gpus(found)) == (1, 1, [70])
    assert found["packages"] == [
        {"name": "numpy", "version": "2.2.6"},
        {"name": "torch", "version": "2.11.0"},
    ]
    first = found["findings"][0]
    assert (first["id"], first["location"]) == ("no-gpu-code", {"file": "r.txt", "line": 2})
    assert "2.11.0+cu126" in first["fix"]
    run = cli("check", "r.txt", "--gpu", "v100")
    assert run.out.startswith("error [no-gpu-code] r.txt:2\n")
    assert "2 packages on V100" in run.err
    assert cli("check", "r.txt", "--gpu", "v100", "-q").err == ""
    assert "  torch 2.11.0\n" in cli("check", "r.txt", "--gpu", "v100", "-v").err


def test_an_unknown_fails_only_when_strict(cli, save):
    assert cli("check", save("r.txt", NO_VOLTA)).code == 0
    assert cli("check", "r.txt", "--strict").code == 1
    assert cli("check", "r.txt", "--strict", "--gpu", "h100").code == 0


@pytest.mark.parametrize("line", ["torch @ file:///build/work", "torch===custom"])
def test_an_unstated_version_is_not_taken_for_the_newest(check, save, line):
    found = check(save("r.txt", line), "--gpu", "v100")
    assert (ids(found), found["packages"]) == (
        ["unread-input"],
        [{"name": "torch", "version": None}],
    )


def test_it_says_when_it_knows_none_of_the_packages(cli, save):
    assert "None of them" in cli("check", save("r.txt", "flask==3.0.3\n"), "--gpu", "t4").err
    assert "None of them" not in cli("check", save("r.txt", NO_VOLTA), "--gpu", "t4").err


def test_standard_input(check, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(NO_VOLTA.encode("utf-16"))))
    assert check("-", "--gpu", "v100")["findings"][0]["location"]["file"] == "<stdin>"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# a comment\n--pre\n",
        "It does not work, please help.\nThanks\n",
        "\x00\x01\x02\xff",
        'a==1; sys_platform == "win32"\n',
        "-e .\n",
        "{}",
        "[project]\nname = 'a'\n",
        "FROM ubuntu:22.04\nRUN true\n",
        "services:\n  db:\n    image: postgres:16\n",
        SMI.read_text(),
        HEADER.format(""),
    ],
    ids=lambda text: text[:20],
)
def test_input_without_a_package_exits_2(cli, save, text):
    run = cli("check", save("input", text), "--gpu", "h100")
    assert (run.code, run.out) == (2, "")
    assert "no package" in run.err


def test_bad_usage(cli, save):
    assert "nothing to check" in cli("check").err
    assert "cannot read absent.txt" in cli("check", "absent.txt").err
    assert "is a folder" in cli("check", ".").err
    assert "no package found in empty" in cli("check", save("r", NO_VOLTA), save("empty", "")).err
    assert "the nearest are gpu" in cli("check", FILES / "conflicts.uv.lock", "--extra", "gpus").err


def test_ignore(cli, check, save):
    errors = check(save("r.txt", NO_VOLTA), "--gpu", "v100")["errors"]
    assert check("r.txt", "--gpu", "v100", "--ignore", ",".join(errors))["code"] == 0
    run = cli("check", "r.txt", "--ignore", "no-gpu-cod")
    assert run.code == 2
    assert "the nearest are no-gpu-code" in run.err


def test_a_users_own_rule(check, save):
    rule = """
        [[rule]]
        id = "ours"
        packages = { numpy = ">=2" }
        message = "our model needs numpy 1"
        fix = "Pin numpy<2."
        evidence = [{ grade = "reported", source = "our tracker" }]
        example = { pins = ["numpy==2.0.0"] }
    """
    save("rules/ours.toml", rule)
    assert check(save("r.txt", NO_VOLTA), "--rules", "rules")["errors"] == ["ours"]
    assert check("r.txt", "--rules", "rules", "--ignore", "ours")["code"] == 0


def test_a_locks_header_gives_the_target_and_flags_win(check, save):
    save("lock", HEADER.format("--glibc 2.31 --feature fp16") + "torch==2.4.0\n")
    target = check("lock")["target"]
    assert (target["driver"], target["python"], target["glibc"]) == ("535", "3.11", "2.31")
    other = check("lock", "--gpu", "a100", "--driver", "550", "--feature", "bf16")
    assert (gpus(other), other["target"]["driver"]) == ([80], "550")
    assert other["target"]["features"] == ["bf16"]
    assert check("lock", SMI)["target"]["driver"] == "525.85.12"


def test_a_locks_launch_flags_and_overrides_count(check, save):
    pins = "vllm==0.5.5\npillow==10.4.0\ntiktoken==0.5.0\n"
    bare = ids(check(save("lock", HEADER.format("") + pins)))
    assert {"triton-volta-mma", "declared-bound"} <= set(bare)
    more = "# launch: --dtype float32\n# override: tiktoken==0.5.0\n"
    stated = ids(check(save("lock", HEADER.format("") + more + pins)))
    assert not {"triton-volta-mma", "declared-bound"} & set(stated)


def test_stackpins_own_json_keeps_its_target(cli, check, save):
    first = cli("check", save("r.txt", NO_VOLTA), "--gpu", "v100", "--format", "json")
    again = check(save("out.json", first.out))
    assert (again["code"], again["target"]) == (1, first.json["target"])


def test_a_dump_and_nvidia_smi_are_one_environment(check, save):
    save("dump", "[pip3] torch==2.11.0\n")
    found = check("dump", SMI, save("freeze", "numpy==2.2.6\ntorch==2.11.0\n"))
    assert (len(found["stacks"]), gpus(found), found["code"]) == (1, [70], 1)
    assert [package["name"] for package in found["packages"]] == ["torch", "numpy"]


def test_locks_are_judged_apart_on_each_machine(check, save):
    h100 = save("h100.csv", "NVIDIA H100 80GB HBM3, 580.65.06\n")
    found = check(save("old", "torch==2.4.0\n"), save("new", "torch==2.11.0\n"), SMI, h100)
    failed = [any(f["severity"] == "error" for f in s["findings"]) for s in found["stacks"]]
    assert [gpus(stack) for stack in found["stacks"]] == [[70], [90], [70], [90]]
    assert failed == [False, False, True, False]


def test_dumps_of_two_machines_stay_apart(check, save):
    found = check(FILES / "collect-env-old.txt", FILES / "check-env.txt")
    assert [gpus(stack) for stack in found["stacks"]] == [[70], [80]]
    dump = "GPU 0: NVIDIA A100\nNvidia driver version: 550.54.15\n[pip3] torch==2.4.0\n"
    moved = check(save("dump", dump), SMI)
    assert [gpus(stack) for stack in moved["stacks"]] == [[80], [70]]


def test_an_unknown_gpu_in_a_dump_is_unknown(check, save):
    found = check(save("dump", "GPU 0: NVIDIA Z9000\n[pip3] torch==2.4.0\n"))
    assert (found["code"], ids(found)[0]) == (0, "unknown-gpu")


@pytest.mark.parametrize(("month", "errors"), [("24.05", ["image-mismatch"]), ("24.06", [])])
def test_tensorrt_llm_against_its_image(check, save, month, errors):
    engine = save("engine/config.json", '{"version": "0.10.0", "build_config": {}}')
    image, gpu = TRITONSERVER(month), ("--gpu", "4090")
    installing = save("Dockerfile", f"FROM {image}\nRUN pip install tensorrt_llm==0.10.0\n")
    assert check(installing, *gpu)["errors"] == errors
    assert check(engine, "--image", image, *gpu)["errors"] == errors
    assert check("engine", save("Serve", f"FROM {image}\n"), *gpu)["errors"] == errors
    assert check(installing, "--image", TRITONSERVER("24.06"), *gpu)["errors"] == []


def test_an_image_alone(check):
    found = check("--image", "vllm/vllm-openai:v0.20.0", SMI)
    assert (found["code"], found["packages"]) == (1, [])
    assert ids(check("--image", "index.test/ours:1", "--gpu", "t4")) == ["image-unknown"]


@pytest.mark.parametrize(
    ("image", "ignored", "code"),
    [
        ("vllm/vllm-openai:v0.7.3-other", "image-driver", 0),
        ("vllm/vllm-openai:v0.7.3-other", "image-unknown", 0),
        ("vllm/vllm-openai:v0.7.3-other", "image-gpu", 1),
        ("index.test/ours:1", "image-driver", 1),
    ],
)
def test_a_tag_of_unknown_cuda_is_ignored_by_either_id(cli, image, ignored, code):
    flags = ("--gpu", "a100", "--driver", "580", "--strict", "--ignore", ignored)
    assert cli("check", "--image", image, *flags).code == code


def test_only_the_services_that_use_a_gpu_are_judged(check):
    (service,) = check(FILES / "compose.yaml", "--gpu", "a100")["stacks"]
    assert service["image"] == "vllm/vllm-openai:v0.5.5"


def test_what_an_unknown_image_or_service_holds_is_unknown(check, save):
    assert ids(check(save("Dockerfile", "FROM index.test/ours:1\n"))) == ["image-unknown"]
    services = (FILES / "compose.yaml").read_text() + "  web:\n    build: absent\n"
    _, web = check(save("compose.yaml", services), "--gpu", "a100")["stacks"]
    assert ids(web) == ["unread-input"]


def test_installed(check, save, monkeypatch, tmp_path):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    own = check("--installed")
    assert "pytest" in [package["name"] for package in own["packages"]]
    assert own["target"]["python"] == f"3.{sys.version_info.minor}"
    metadata = "Metadata-Version: 2.1\nName: Torch\nVersion: 2.11.0\n\nName: other\n"
    save("env/lib/python3.10/site-packages/torch-2.11.0.dist-info/METADATA", metadata)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    for source in ("--installed", "env"):
        found = check(source, "--gpu", "v100", "--cpu", "x86_64")
        assert found["packages"] == [{"name": "torch", "version": "2.11.0"}]
        assert (found["code"], found["target"]["python"]) == (1, "3.10")


@pytest.mark.parametrize("command", ["check r.txt", "resolve --engine torch"])
@pytest.mark.measures
def test_measure_uses_the_given_cache_folder(cli, save, tmp_path, monkeypatch, command):
    save("r.txt", "torch==99.0\n")
    monkeypatch.setenv("STACKPIN_CACHE_DIR", str(tmp_path / "usual"))
    members = {"torch/lib/libtorch_cuda.so": library(container("80 90"))}
    options = ["--gpu", "a100", "--measure", "--cache-dir", tmp_path / "given"]
    with LoopbackIndex() as index:
        index.add("torch", "99.0", tags=["cp312-cp312-manylinux_2_28_x86_64"], members=members)
        run = cli(*command.split(), *options, "--index-url", index.url)
    assert run.code == 0 and "99.0" in run.err
    assert (tmp_path / "given").is_dir() and not (tmp_path / "usual").exists()


@pytest.mark.measures
def test_measure(check, save):
    save("r.txt", "torch==99.0\n")
    assert "unmeasured" in ids(check("r.txt", "--gpu", "v100"))
    members = {"torch/lib/libtorch_cuda.so": library(container("80 90"))}
    with LoopbackIndex() as index:
        index.add("torch", "99.0", tags=["cp312-cp312-manylinux_2_28_x86_64"], members=members)
        found = check("r.txt", "--gpu", "v100", "--measure", "--index-url", index.url)
    assert found["errors"] == ["no-gpu-code"]


@pytest.mark.parametrize("form", ["text", "json", "sarif", "github"])
@pytest.mark.parametrize(
    "text",
    [
        "-i https://me:hunter2@index.test/whl/cpu\ntorch==2.4.0\n./x?key=hunter2\n",
        "torch==2.4.0\nHF_TOKEN=hunter2\n",
        "torch @ https://me:hunter2@index.test/torch-2.4.0-py3-none-any.whl\n",
        "FROM me:hunter2@index.test/x\nRUN pip install a git+https://hunter2@index.test/x\n",
        "FROM vllm/vllm-openai:v0.5.5\nCMD --api-key hunter2 --enable-prefix-caching\n",
        'services:\n  a:\n    environment: {KEY: "hunter2\n',
        (FILES / "collect-env-new.txt").read_text(),
    ],
    ids=range(7),
)
def test_no_secret_is_printed(cli, save, text, form):
    run = cli("check", save("input", text), "--gpu", "v100", "-v", "--format", form)
    assert run.err
    assert "hunter2" not in run.out + run.err


def test_a_mirrored_gpu_image_is_not_passed_over(check, save):
    services = "services: {db: {image: postgres}, llm: {image: 'index.test/vllm-openai:v1'}}"
    found = check(save("compose.yaml", services), "--gpu", "t4")
    assert [stack["image"] for stack in found["stacks"]] == ["index.test/vllm-openai:v1"]
    assert [finding["id"] for finding in found["findings"]] == ["image-unknown"]


def test_a_folders_name_gives_only_a_warning(check, save):
    lines = "FROM nvcr.io/nvidia/tritonserver:24.08-py3\nCMD tritonserver --model-repository={}\n"
    for folder, expected in (("/tensorrtllm_backend/models", ["warning"]), ("/models", [])):
        found = check(save("Dockerfile", lines.format(folder)), "--gpu", "a100")["findings"]
        assert [f["severity"] for f in found if f["id"] == "tritonserver-plain-image"] == expected
