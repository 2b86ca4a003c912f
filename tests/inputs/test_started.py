"""The servers and containers that a script starts."""

import pytest

from stackpin._commands.check import check
from stackpin._core.errors import InputError
from stackpin._core.target import TargetSpec
from stackpin._inputs.exact import read_lock
from stackpin._output.check import check_summary

IMAGE = "vllm/vllm-openai:v0.8.5"


@pytest.fixture
def stacks(matrix, write):
    def run(*texts, **options):
        paths = [write(name, text) for name, text in zip(texts[::2], texts[1::2], strict=True)]
        return check(paths, TargetSpec.of(gpus=["t4"]), matrix, offline=True, **options).stacks

    return run


def errors(stack):
    return [each.id for each in stack.findings if each.severity == "error"]


def command(stack):
    return " ".join(stack.stack.launch.args)


@pytest.mark.parametrize(
    ("script", "started"),
    [
        ("vllm serve model", "vllm serve model"),
        ('A=(--dtype half)\nA+=(--seed 1)\nvllm serve m "${A[@]}"', "m --dtype half --seed 1"),
        ('A="--dtype half"\n[ -n "$X" ] && A="$A --seed 1"\nvllm serve m $A', "m --dtype half $A"),
        ('go() { vllm serve "$1" --seed 1; }\ngo m', "vllm serve m --seed 1"),
        ('C="vllm serve m --seed 1"\nnohup $C > log 2>&1 &', "vllm serve m --seed 1"),
        ("pkill -f vllm serve --a --b\necho vllm serve --a --b\nvllm serve m", "vllm serve m"),
        ('exec timeout 9 vllm serve m "$@"', "vllm serve m $@"),
        ("vllm serve --help\nuv run --no-sync vllm serve m", "vllm serve m"),
    ],
)
def test_a_start_is_read_as_the_shell_runs_it(stacks, write, script, started):
    (alone,) = stacks("start.sh", f"#!/bin/bash\n{script}\n", image=IMAGE)
    dockerfile = f'FROM {IMAGE}\nCOPY start.sh /\nENTRYPOINT ["/start.sh"]\n'
    (built,) = stacks("Dockerfile", dockerfile)
    assert command(alone).endswith(started)
    assert command(built) == command(alone)


def test_a_start_script_gets_the_containers_arguments_and_variables_but_no_arg(stacks, write):
    write("start.sh", '#!/bin/sh\nLOCAL=1\nexec vllm serve ${A:-a} --seed ${B:-b} "$@"\n')
    text = f'FROM {IMAGE}\nARG A=x\nENV B=2\nCOPY start.sh /\nENTRYPOINT ["/start.sh"]\n'
    (found,) = stacks("Dockerfile", text + 'RUN vllm serve x --a --b --c\nCMD ["--port", "1"]\n')
    assert command(found) == "vllm serve a --seed 2 --port 1"
    assert found.stack.launch.env == {"B": "2"}


def test_only_the_flags_of_every_branch_count(stacks):
    script = 'pip install vllm==0.8.5\nif [ -n "$X" ]; then D=bfloat16; else D=half; fi\n'
    (found,) = stacks("run.sh", script + "vllm serve m --dtype $D --seed 1\n")
    assert command(found) == "vllm serve m --seed 1 $FLAGS"
    assert not errors(found)


def test_a_second_server_is_said_to_be_left_out(stacks):
    (found,) = stacks("run.sh", "vllm serve a --seed 1 &\nvllm serve b\n", image=IMAGE)
    assert any(each.message.endswith("run.sh:2") for each in found.findings)


def test_a_start_script_is_judged_with_the_packages_beside_it(stacks):
    start = "vllm serve m --dtype bfloat16\n"
    (found,) = stacks("requirements.txt", "vllm==0.8.5\n", "start.sh", start)
    assert errors(found) == ["bf16-vllm"]
    with pytest.raises(InputError, match="give a lock, a package listing or --image"):
        stacks("start.sh", start)


@pytest.mark.parametrize(
    "options",
    [
        "--gpus all",
        "-dit --rm --runtime nvidia -p8000:8000 -v ~/hub:/hub --name=x",
        '$MORE --env "HF_TOKEN=$HF_TOKEN" \\\n  --ipc host',
    ],
)
def test_docker_run_is_a_container(stacks, options):
    (found,) = stacks("run.txt", f"sudo docker run {options} {IMAGE} --model a/b --dtype bfloat16")
    assert (found.format, found.image, errors(found)) == ("docker run", IMAGE, ["bf16-vllm"])


def test_docker_runs_options_set_the_launch(stacks, write):
    write("vars", "A=1\n")
    write("go.sh", "#!/bin/sh\nvllm serve m --seed $B\n")
    options = "--env-file vars -e B -eC=3 -v $(pwd):/app --entrypoint /app/go.sh"
    (found,) = stacks("run.sh", f"export B=2\ndocker run --gpus 2 {options} {IMAGE}\n")
    assert command(found) == "vllm serve m --seed 2"
    assert found.stack.launch.env == {"A": "1", "B": "2", "C": "3"}
    assert found.stack.launch.small_shm


def test_each_gpu_container_is_judged_apart(stacks):
    lines = [
        "docker run redis",
        "docker run --gpus all nvidia/cuda:12.4.1-base-ubuntu22.04 nvidia-smi",
        f"docker run --gpus all {IMAGE} --model a/b",
        'docker run --gpus all $OPTIONS "$IMAGE" a/b --port 1',
    ]
    known, unknown = stacks("run.sh", "\n".join(lines))
    assert known.name.endswith("(line 3)")
    assert "is not known: `$IMAGE`" in unknown.findings[0].message


def test_the_summary_shows_no_secret(matrix, write):
    path = write("run.sh", f"docker run --gpus all -e HF_TOKEN=hunter2 {IMAGE} --api-key hunter2")
    result = check([path], TargetSpec.of(gpus=["t4"]), matrix, offline=True)
    assert "hunter2" not in f"{check_summary(result.stacks[0], True)} {result.stacks[0].findings}"


def test_a_start_of_another_engine_is_not_passed(stacks):
    (found,) = stacks("run.sh", "python -m sglang.launch_server --model-path m", image=IMAGE)
    assert any("starts sglang, which the stack is not" in each.message for each in found.findings)


@pytest.mark.parametrize(
    ("options", "flags", "is_short"),
    [
        ("--gpus 1", "-tp 2", True),
        ("--gpus all -e CUDA_VISIBLE_DEVICES=3", "-tp 2", True),
        ("--gpus '\"device=0,1\"'", "-tp 2 -pp 2", False),
        ("--gpus 1", "-tp 2 --distributed-executor-backend ray", False),
        ("--gpus all", "-tp 2", False),
    ],
)
def test_a_launch_is_held_to_its_cards_without_its_model(stacks, options, flags, is_short):
    (found,) = stacks("run.sh", f"docker run {options} {IMAGE} --model a/b {flags}")
    assert ("model-split" in errors(found)) is is_short


def test_of_two_engines_the_one_that_is_started_serves(stacks):
    installs = "pip install sglang==0.4.6.post5 vllm==0.8.4\n"
    (found,) = stacks("run.sh", installs + "vllm serve m --dtype bfloat16\n")
    assert "bf16-vllm" in errors(found)
    assert "bf16-sglang" not in [each.id for each in found.findings]


@pytest.mark.parametrize(
    ("model", "warns"), [("Qwen/Qwen3-30B-A3B-FP8", True), ("Qwen/Qwen3-30B-A3B", False)]
)
def test_the_name_of_an_unread_model_suggests_its_features(stacks, model, warns):
    (found,) = stacks("run.sh", f"vllm serve {model}", image=IMAGE)
    assert any("only if fp8" in each.message for each in found.findings) is warns


@pytest.mark.parametrize(
    ("steps", "fails"),
    [
        ("RUN pip install ray && python3 -m venv /v && /v/bin/pip install torch==2.4.0", False),
        ("RUN python3 -m venv /v\nENV PATH=/v/bin:$PATH\nRUN pip install torch==2.4.0", False),
        ("RUN python3 -m venv /v && /v/bin/pip install six && pip install torch==2.4.0", True),
        ("RUN python3 -m venv --system-site-packages /v && /v/bin/pip install torch==2.4.0", True),
    ],
)
def test_a_new_environment_does_not_change_the_images_engine(stacks, steps, fails):
    found = stacks("Dockerfile", f"FROM {IMAGE}\n{steps}\n")
    assert any("torch-abi" in errors(each) for each in found) is fails


def test_an_error_that_rests_on_an_assumed_torch_only_warns(stacks):
    (found,) = stacks("requirements.txt", "bitsandbytes==0.44.1\naccelerate\n")
    assert "bitsandbytes-triton-ops" in [each.id for each in found.findings]
    assert not errors(found)


def test_a_range_that_nothing_fits_is_named_as_the_cause(stacks):
    (found,) = stacks("requirements.txt", "vllm>0.7.3\ntorch==2.5.1\ntransformers==4.49.0\n")
    assert "no release of vllm>0.7.3 fits the other pins" in found.findings[0].message


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("A=(--x '{\"a\": 1}')\nA+=('b c')\nvllm serve m \"${A[@]}\"", ["--x", '{"a": 1}', "b c"]),
        (r"printf 'vllm serve m \\\n --seed 1' > s.sh; sh s.sh", ["--seed", "1"]),
        ("A=--d\nA+=type\nvllm serve m $A half", ["--dtype", "half"]),
        ('C="vllm serve m --seed 1 | tee log"\neval "$C"', ["--seed", "1"]),
        ("if grep -q a b; then vllm serve a/b -tp 2; else vllm serve a/m; fi", ["$FLAGS"]),
        ("if grep -q a b; then vllm serve m --a 1; else vllm serve m --a 2; fi", ["$FLAGS"]),
    ],
)
def test_the_words_that_a_server_gets(stacks, script, words):
    (found,) = stacks("start.sh", script, image=IMAGE)
    assert list(found.stack.launch.args[3:]) == words


@pytest.mark.parametrize(
    "entry", ['["/start.sh"]', '["sh", "-c", "vllm serve \\"$1\\" --seed $2", "name"]']
)
def test_an_entry_script_gets_its_arguments_one_by_one(stacks, write, entry):
    lines = '[ "$1" = test ] && exec vllm serve --a --b\nM=$1; shift\nvllm serve $M --seed "$@"\n'
    write("start.sh", lines)
    text = f'FROM {IMAGE}\nCOPY start.sh /\nENTRYPOINT {entry}\nCMD ["m", "1"]\n'
    assert command(*stacks("Dockerfile", text)) == "vllm serve m --seed 1"


@pytest.mark.parametrize("says", ["# ", "echo run: "])
def test_what_a_script_only_says_starts_nothing(stacks, says):
    (found,) = stacks("run.sh", f"pip install vllm==0.8.5\n{says}vllm serve a/b --dtype bfloat16\n")
    assert not command(found)


@pytest.mark.parametrize(
    "options",
    [
        "-itp 80:80 --",
        '--name "" --user "$EMPTY"',
        "--new-switch -e HF_TOKEN=hunter2",
        "-e T=<your token> -v <path>:/m",
        "^\n  --rm `\n ",
    ],
)
def test_docker_runs_image_is_found(stacks, options):
    text = f"EMPTY=\ndocker run --gpus all {options} {IMAGE} --model <model> --dtype bfloat16\n"
    (found,) = stacks("run.sh", text)
    assert (found.image, errors(found)) == (IMAGE, ["bf16-vllm"])


@pytest.mark.parametrize("mount", ['-v "$PWD":/app', "--mount type=bind,src=${PWD},dst=/app"])
def test_a_mounted_script_is_followed(stacks, write, mount):
    write("go.sh", "vllm serve m\n")
    (found,) = stacks("run.sh", f"docker run --gpus 1 {mount} --entrypoint /app/go.sh {IMAGE}")
    assert command(found) == "vllm serve m"


def test_each_call_of_a_function_starts_a_container(stacks):
    others = "".join(f"docker run redis:{n}\n" for n in range(201))
    text = f"go() {{ docker run {IMAGE} --dtype $1; }}\ngo bfloat16\ngo half\n{others}"
    assert [errors(each) for each in stacks("run.sh", text)] == [["bf16-vllm"], []]


def test_a_server_beside_a_container_is_judged_or_named(stacks):
    text = f"vllm serve m --dtype bfloat16 &\ndocker run {IMAGE} --dtype half\n"
    assert errors(stacks("r.txt", "vllm==0.8.5\n", "run.sh", text)[0]) == ["bf16-vllm"]
    (found,) = stacks("run.sh", text)
    assert any("no input has its packages" in each.message for each in found.findings)


@pytest.mark.parametrize(
    ("start", "is_short"),
    [
        ("SERVE", True),
        ("SERVE --distributed-executor-backend=ray", False),
        ("ray start --head\nSERVE", False),
        ("env -u CUDA_VISIBLE_DEVICES SERVE", False),
        ("grep -q a b && unset CUDA_VISIBLE_DEVICES\nSERVE", False),
    ],
)
def test_cards_are_too_few_only_if_there_are_no_others(stacks, start, is_short):
    text = "export CUDA_VISIBLE_DEVICES=0\n" + start.replace("SERVE", "vllm serve a/b -tp 2")
    assert ("model-split" in errors(*stacks("run.sh", text, image=IMAGE))) is is_short


def test_verify_takes_a_scripts_own_packages_before_its_containers(matrix, write):
    path = write("run.sh", f"pip install vllm==0.8.4\ndocker run {IMAGE}\n")
    assert read_lock(path, matrix).select


def test_an_option_is_no_value_of_an_unknown_switch(stacks):
    (found,) = stacks("run.sh", "docker run --gpus all --new --env hunter2 $IMAGE")
    assert "hunter2" not in f"{found.image} {found.findings}"


RUN = f"docker run -i --gpus all {IMAGE} --model a/b --dtype"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"if nvidia-smi | grep -q T4; then\n{RUN} half\nelse\n{RUN} bfloat16\nfi", []),
        ("pip install vllm==0.8.5\ncat <<EOF\nvllm serve a/b --dtype bfloat16\nEOF", []),
        (
            f"docker run -i --gpus all --entrypoint bash {IMAGE} <<EOF\n"
            "vllm serve a/b --dtype bfloat16\nEOF",
            ["bf16-vllm"],
        ),
    ],
)
def test_only_what_surely_starts_is_an_error(stacks, text, expected):
    found = stacks("run.sh", f"#!/bin/bash\n{text}\n")
    assert [id for each in found for id in errors(each)] == expected


def test_a_reports_docker_run_is_read_beside_its_packages(stacks):
    text = f"It's this:\n```\nvllm 0.8.5\ntorch 2.6.0\n```\nI ran\n```\n{RUN} bfloat16\n```\n"
    assert [errors(each) for each in stacks("report.md", text)] == [[], ["bf16-vllm"]]
