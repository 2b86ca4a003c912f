"""Rules about a model spare the models and engines that do not run the broken code."""

import pytest

from stackpin._core.model import Model
from stackpin._model.config import Config
from stackpin._model.describe import describe
from tests.support.judging import only, verdict

_CODE = {"auto_map": {"AutoConfig": "own.Config"}}
_CHATGLM = {"model_type": "chatglm", "padded_vocab_size": 65024, **_CODE}
_GLM_4 = _CHATGLM | {"padded_vocab_size": 151552}
_PHI_4 = {"model_type": "phi3", "hidden_size": 5120, "num_attention_heads": 40}
_PHI_4_MINI = _PHI_4 | {"vocab_size": 200064, **_CODE}


@pytest.mark.parametrize(
    ("config", "pins", "expected"),
    [
        (_CHATGLM, "transformers==4.33.3", []),
        (_CHATGLM, "transformers==4.40.2", ["transformers-own-code-vocabulary"]),
        (_CHATGLM, "transformers==4.44.2", ["own-code-cache-pair"]),
        (_CHATGLM, "transformers==5.3.0", ["own-code-cache-pair"]),
        (_GLM_4, "transformers==4.40.2", ["own-code-cache-pair-needed"]),
        (_GLM_4, "transformers==4.44.2", []),
        (_GLM_4, "transformers==4.51.3", ["transformers-own-code-padding-side"]),
        (_PHI_4, "transformers==4.57.6", []),
        (_PHI_4_MINI, "transformers==4.51.3", []),
        (_PHI_4_MINI, "transformers==4.57.6", ["own-code-loss-kwargs"]),
        (
            _PHI_4_MINI | {"vocab_size": 32064},
            "transformers==4.57.6",
            ["transformers-own-code-cache"],
        ),
        ({"model_type": "florence2"}, "transformers==5.3.0", []),
        (
            {"model_type": "hymba", **_CODE},
            "transformers==4.48.1",
            ["transformers-own-code-torch-113"],
        ),
        ({"model_type": "nemotron-nas", **_CODE}, "transformers==4.56.0 tensorrt-llm==1.1.0", []),
    ],
)
def test_a_model_gets_only_the_findings_of_its_own_code(matrix, config, pins, expected):
    whole = Config({"num_hidden_layers": 32, **config}, "config.json")
    found = verdict(matrix, pins, "h100", model=describe(Model("m"), whole, None, matrix))
    assert [finding.id for finding in found if "own-code" in finding.id] == expected


@pytest.mark.parametrize(("kind", "severity"), [("gemma3", "warning"), ("qwen2_5_vl", "error")])
def test_sglang_checks_cudnn_only_with_images_on(matrix, kind, severity):
    model = Model("m", model_type=kind)
    found = verdict(matrix, "sglang==0.5.6", "h100", model=model, features=["multimodal"])
    assert only(found, "sglang-cudnn-check-cu12").severity == severity
