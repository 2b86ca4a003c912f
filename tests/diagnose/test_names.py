"""A missing module or name is answered with the releases that have it."""

import pytest

LOSS = "ImportError: cannot import name 'LossKwargs' from 'transformers.utils' (/x/__init__.py)"


@pytest.mark.parametrize(
    ("error", "package", "bound"),
    [
        (LOSS, "transformers", "<4.54.0"),
        (
            "ImportError: cannot import name 'HfFolder' from 'huggingface_hub'",
            "huggingface-hub",
            "<1.0.0",
        ),
        ("ModuleNotFoundError: No module named 'vllm.worker'", "vllm", "<0.1"),
        (
            "ModuleNotFoundError: No module named 'transformers.masking_utils'",
            "transformers",
            ">=4.53.0",
        ),
        (
            "AttributeError: module 'torch.library' has no attribute 'register_fake'",
            "torch",
            ">=2.4.0",
        ),
        ("AttributeError: module 'numpy' has no attribute 'float_'", "numpy", "<2.0.0"),
    ],
)
def test_the_releases_that_have_it_are_named(diagnose, error, package, bound):
    (found,) = diagnose(f"Traceback (most recent call last):\n{error}").findings
    assert (found.id, found.severity, found.packages) == ("missing-name", "error", (package,))
    assert bound in found.fix
    assert found.location.line == 2


@pytest.mark.parametrize("version", ["4.40.0", "4.57.1"])
def test_the_version_in_the_log_is_named_on_either_side(diagnose, version):
    (found,) = diagnose(f"transformers=={version}\n{LOSS}").findings
    assert f"The log shows transformers {version}." in found.message
    assert "<4.54.0" in found.fix


def test_a_release_that_has_the_name_is_not_blamed(causes):
    found = causes(f"transformers==4.53.0\n{LOSS}")
    assert found["ruled-out"] == "unknown"
    assert "missing-name" not in found


def test_a_name_that_may_live_on_as_an_alias_is_not_said_to_be_gone(diagnose):
    error = "ImportError: cannot import name 'BertTokenizerFast' from 'transformers'"
    (found,) = diagnose(f"transformers==5.3.0\n{error}").findings
    assert found.severity == "warning"
    assert "Other releases may make it" in found.message


@pytest.mark.parametrize(
    ("name", "module", "hedged"),
    [
        ("HTTP_422_UNPROCESSABLE_ENTITY", "starlette.status", True),
        ("LossKwargs", "transformers.utils", False),
    ],
)
def test_a_module_that_makes_names_as_it_runs_is_not_denied_one(diagnose, name, module, hedged):
    (found,) = diagnose(f"ImportError: cannot import name '{name}' from '{module}'").findings
    assert ("Other releases may make it" in found.message) == hedged


def test_a_name_that_moved_is_followed(diagnose):
    log = "vllm==0.14.0\nImportError: cannot import name 'get_open_port' from 'vllm.utils'"
    assert "in vllm.utils.network_utils" in diagnose(log).findings[0].message


@pytest.mark.parametrize(
    "error",
    [
        "ImportError: cannot import name 'AutoModel' from 'transformers'",
        "ImportError: cannot import name 'bert' from 'transformers.models'",
        "ImportError: cannot import name 'InNoRelease' from 'transformers'",
        "ModuleNotFoundError: No module named 'transformers'",
        "ModuleNotFoundError: No module named 'vllm._C'",
        "ModuleNotFoundError: No module named 'unheard_of.sub'",
        "ModuleNotFoundError: No module named '..'",
    ],
)
def test_what_versions_do_not_explain_gets_no_range(causes, error):
    assert "missing-name" not in causes(error)


def test_an_import_that_the_program_survived_is_no_error(causes):
    assert causes(f"WARNING plugin not loaded: {LOSS}")["missing-name"] == "warning"
    fatal = "ValueError: 'aimv2' is already used by a Transformers config, pick another name."
    assert "missing-name" not in causes(f"{LOSS}\n{fatal}")
