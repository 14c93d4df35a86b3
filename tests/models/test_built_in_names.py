from pathlib import Path

import pytest

from clearpane.models import DEFAULT_MODEL_DIRECTORY, resolve_model_directory
from clearpane.runtime.model import Model
from testing.toy_models import write_toy_model


@pytest.fixture(autouse=True)
def _use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (None, DEFAULT_MODEL_DIRECTORY),
        ("default", DEFAULT_MODEL_DIRECTORY),
        (Path("default"), DEFAULT_MODEL_DIRECTORY),
        ("large", DEFAULT_MODEL_DIRECTORY.with_name("large")),
        ("models/default", Path("models/default")),
    ],
)
def test_resolve_maps_only_bare_built_in_names(model, expected, caplog):
    assert resolve_model_directory(model) == expected
    assert not caplog.records


def test_user_model_with_built_in_name_takes_precedence_with_warning(caplog):
    write_toy_model("default")
    assert Model("default", "cpu").spec.name == "toy"
    assert "not the built-in model 'default'" in caplog.text


def test_user_directory_without_spec_resolves_to_built_in_with_warning(caplog):
    Path("default").mkdir()
    assert resolve_model_directory("default") == DEFAULT_MODEL_DIRECTORY
    assert "has no model.json" in caplog.text
