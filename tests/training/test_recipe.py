import pytest

from clearpane.results.errors import BadParameterError
from clearpane_export.recipes import RECIPE_DIRECTORY, read_recipe


@pytest.mark.parametrize(
    ("name", "side", "epochs", "learning_rate", "class_count"),
    [("trans10k", 512, 16, 0.01, 3), ("gdd", 416, 200, 0.003, 2), ("msd", 384, 160, 0.002, 2)],
)
def test_paper_recipe_has_published_settings(name, side, epochs, learning_rate, class_count):
    recipe = read_recipe(name)
    assert recipe.sizes == {"default": [(side, side)]}
    assert (recipe.schedule.epochs, recipe.schedule.learning_rate) == (epochs, learning_rate)
    assert (recipe.network.class_count, recipe.network.stages, recipe.network.points) == (class_count, 3, 96)
    assert (recipe.loss.residual, recipe.loss.edge, recipe.loss.merge) == (1, 3, 1)


def test_setting_with_unquoted_string_overrides_one_value():
    recipe = read_recipe("gdd", ["network.stages=1", "network.context=psp", r"imagenet=C:\weights\r101.pth"])
    assert (recipe.network.stages, recipe.network.context, recipe.network.backbone) == (1, "psp", "resnet101")
    assert recipe.imagenet == r"C:\weights\r101.pth"


def test_recipe_with_bom_and_crlf_reads_identically(tmp_path):
    (tmp_path / "custom.toml").write_bytes(b'\xef\xbb\xbfextends = "gdd"\r\nseed = 3\r\n')
    assert read_recipe(tmp_path / "custom.toml") == read_recipe("gdd", ["seed=3"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('extends = "gdd"\nschedule.epoch = 3', "schedule.epoch: Extra inputs"),
        ('extends = "gdd"\nnetwork.stages = 4', "network.stages"),
        ('extends = "ablation"\nsizes.default = [[250, 336]]', "multiple of 14"),
        ('extends = "gdd"\nloss.merge = 0', "requires distillation.teacher"),
        ('extends = "custom.toml"', "extends itself"),
        ('extends = "gddd"', "no recipe gddd"),
        ("name = ", "not valid TOML"),
    ],
)
def test_invalid_recipe_raises_error_with_cause(tmp_path, text, cause):
    (tmp_path / "custom.toml").write_text(text)
    with pytest.raises(BadParameterError, match=cause):
        read_recipe(tmp_path / "custom.toml")


@pytest.mark.parametrize("name", sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.toml")))
def test_built_in_recipe_reads_no_evaluation_data(name):
    recipe = read_recipe(name)
    # `ablation` reports scores on a val split. `trans10k` monitors its own validation split, as in the paper.
    allowed_split = {"ablation": "val", "trans10k": "validation", "trans10k-finetune": "validation"}.get(name)
    for source in recipe.data:
        assert source.split in (None, "train")
        assert source.validation_split in (None, allowed_split)
    for source in filter(None, [*recipe.data, recipe.synthetic.cutouts]):
        assert not source.folder.startswith(("office", "openings"))
        assert "/" not in source.folder  # a subdirectory could be any split


def test_cc_by_recipe_uses_only_cc_by_datasets_and_no_teacher():
    recipe = read_recipe("cc-by")
    assert {source.folder for source in recipe.data} <= {"malls", "malls-unlabelled", "facades", "curtain-wall"}
    assert not any(source.label_files for source in recipe.data)  # their teacher was trained on other datasets
    assert not (recipe.synthetic.cutouts and recipe.synthetic.cutouts.ids)
    assert not recipe.distillation.teacher
    assert not recipe.imagenet


def test_epochs_override_removes_inherited_steps(tmp_path):
    (tmp_path / "custom.toml").write_text('extends = "ablation"\nschedule.epochs = 4')
    for recipe in (read_recipe("default", ["schedule.epochs=4"]), read_recipe(tmp_path / "custom.toml")):
        assert (recipe.schedule.epochs, recipe.schedule.steps) == (4, None)
