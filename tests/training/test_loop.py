import json
import subprocess
import sys
import time

import pytest
import torch
from click.testing import CliRunner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from clearpane.results.errors import BadParameterError, ModelError
from clearpane_export import checkpoints
from clearpane_export.cli import main
from clearpane_export.data.splits import open_splits
from clearpane_export.export import load_folder
from clearpane_export.network import EBLNet
from clearpane_export.recipes import Schedule, read_recipe
from clearpane_export.training.loop import compute_learning_rate
from clearpane_export.training.transfer import transfer_weights
from clearpane_export.training.validation import score_network
from tests.training.toy_dataset import CPU, train_recipe


def test_learning_rate_without_warm_up_decays_polynomially():
    assert compute_learning_rate(Schedule(), 0, 100) == 0.01
    assert compute_learning_rate(Schedule(), 50, 100) == pytest.approx(0.01 * 0.5**0.9)


def test_train_with_feature_reuse_learns_and_logs_scalars_and_images(tiny_recipe, toy_dataset, trained_run):
    recipe = read_recipe(tiny_recipe)
    held_out = open_splits(recipe, [toy_dataset]).validation["rooms"]
    assert score_network(checkpoints.load(trained_run / "best.pt").network, held_out, recipe, CPU).miou > 0.7
    events = EventAccumulator(str(trained_run)).Reload()
    assert len(events.Scalars("loss/merge")) == 50
    assert [event.step for event in events.Scalars("rooms/iou")] == [25, 50]
    assert events.Tags()["images"]
    assert len(list((trained_run / "validation" / "masks").iterdir())) == len(held_out)


@pytest.mark.slow
def test_train_after_kill_resumes_to_uninterrupted_weights(tiny_recipe, toy_dataset, tmp_path):
    settings = ["schedule.steps=16", "schedule.validations=4"]
    arguments = [
        "train",
        str(tiny_recipe),
        "--data",
        str(toy_dataset),
        "-o",
        str(tmp_path / "killed"),
        "--device",
        "cpu",
    ]
    arguments += [f"--set={setting}" for setting in settings]
    with subprocess.Popen([sys.executable, "-m", "clearpane_export", *arguments], stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "killed" / "last.pt").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert checkpoints.load(tmp_path / "killed" / "last.pt").progress["step"] < 16

    assert CliRunner().invoke(main, arguments).exit_code == 0

    resumed = checkpoints.load(tmp_path / "killed" / "last.pt").network.state_dict()
    torch.testing.assert_close(
        resumed, train_recipe(tiny_recipe, toy_dataset, tmp_path / "whole", *settings).network.state_dict()
    )


@pytest.mark.slow
def test_train_on_two_processes_with_unlabeled_floor_head_matches_one_process(tiny_recipe, toy_dataset, tmp_path):
    settings = ["schedule.optimizer=sgd", "schedule.freeze_batch_norm_at=0", "network.stages=1", "network.points=0"]
    # The floor head has no labels. If it had no gradient, DDP would fail or hang in the second step.
    settings += ["network.floor=true", "schedule.steps=2", "loss={edge=0,residual=0}"]
    settings += ["schedule.learning_rate=0.01", "schedule.weight_decay=0"]
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += [
        "--nproc-per-node=2",
        "-m",
        "clearpane_export",
        "train",
        tiny_recipe,
        "--data",
        toy_dataset,
        "--device=cpu",
    ]
    subprocess.run(
        [*command, "-o", tmp_path / "two", *(f"--set={setting}" for setting in settings)], check=True, timeout=240
    )

    def get_classifier_weight(checkpoint):
        return checkpoint.network.decoder.classifier.weight.detach()

    two = get_classifier_weight(checkpoints.load(tmp_path / "two" / "last.pt"))
    one = get_classifier_weight(train_recipe(tiny_recipe, toy_dataset, tmp_path / "one", *settings))
    start = get_classifier_weight(
        train_recipe(tiny_recipe, toy_dataset, tmp_path / "none", *settings, "schedule.learning_rate=1e-12")
    )
    assert (two - one).norm() < 0.05 * (one - start).norm()


def test_resume_with_different_recipe_fails_and_keeps_checkpoint(tiny_recipe, toy_dataset, tmp_path):
    train_recipe(tiny_recipe, toy_dataset, tmp_path, "schedule.steps=1")
    stored = (tmp_path / "last.pt").read_bytes()
    with pytest.raises(BadParameterError, match="differs in seed"):
        train_recipe(tiny_recipe, toy_dataset, tmp_path, "schedule.steps=1", "seed=1")
    assert (tmp_path / "last.pt").read_bytes() == stored


def test_train_from_model_with_other_classes_replaces_only_classifiers(tiny_recipe, toy_dataset, tmp_path):
    first = train_recipe(tiny_recipe, toy_dataset, tmp_path / "first", "schedule.steps=1", "seed=5")
    settings = ["schedule.steps=1", "schedule.learning_rate=1e-12", 'classes=["background","glass"]']
    second = train_recipe(tiny_recipe, toy_dataset, tmp_path / "second", *settings, initial_checkpoint=first)
    assert second.network.decoder.classifier.out_channels == 2
    torch.testing.assert_close(second.network.decoder.low.weight, first.network.decoder.low.weight)
    with pytest.raises(ModelError, match="with a different shape"):
        train_recipe(tiny_recipe, toy_dataset, tmp_path / "third", "network.width=32", initial_checkpoint=first)


def test_resume_with_other_teacher_path_continues_but_without_teacher_fails(
    tiny_recipe, toy_dataset, trained_run, tmp_path
):
    def run_train(*settings):
        arguments = ["train", tiny_recipe, "--data", toy_dataset, "-o", tmp_path / "run", "--device=cpu"]
        return CliRunner().invoke(main, [*map(str, arguments), "--set=schedule.steps=1", *settings])

    assert run_train(f"--set=distillation.teacher={trained_run / 'last.pt'}").exit_code == 0
    assert run_train("--set=distillation.teacher=default").exit_code == 0
    assert "differs in distillation" in run_train().stderr


def test_start_from_model_adds_or_drops_floor_head_as_recipe_says(tiny_recipe, toy_dataset, tmp_path):
    first = train_recipe(tiny_recipe, toy_dataset, tmp_path / "first", "schedule.steps=1")
    settings = ["network.floor=true", "schedule.steps=1", "schedule.learning_rate=1e-9"]
    second = train_recipe(tiny_recipe, toy_dataset, tmp_path / "second", *settings, initial_checkpoint=first)
    assert second.network.decoder.floor_head is not None
    torch.testing.assert_close(second.network.decoder.classifier.weight, first.network.decoder.classifier.weight)
    third = train_recipe(tiny_recipe, toy_dataset, tmp_path / "third", "schedule.steps=1", initial_checkpoint=second)
    assert third.network.decoder.floor_head is None


def test_start_from_built_in_name_loads_its_weights(tiny_recipe, toy_dataset, tmp_path):
    initial_network = load_folder().network
    settings = [f"network.{key}={json.dumps(value)}" for key, value in initial_network.config.model_dump().items()]
    settings += ["schedule.steps=1", "schedule.learning_rate=1e-12"]
    arguments = ["train", tiny_recipe, "--data", toy_dataset, "-o", tmp_path, "--device=cpu", "--start-from=default"]
    result = CliRunner().invoke(main, [*map(str, arguments), *(f"--set={setting}" for setting in settings)])
    assert result.exit_code == 0, result.output
    network = checkpoints.load(tmp_path / "last.pt").network
    torch.testing.assert_close(network.decoder.classifier.weight, initial_network.decoder.classifier.weight)


@pytest.mark.slow
def test_transfer_to_other_dinov2_keeps_decoder_and_reinitializes_adapters():
    source = load_folder()
    network = EBLNet(read_recipe("large-cpu").network)
    transfer_weights(source, network)
    torch.testing.assert_close(network.decoder.classifier.weight, source.network.decoder.classifier.weight)
    torch.testing.assert_close(network.backbone.stem.state_dict(), source.network.backbone.stem.state_dict())
    assert not any(weight.any() for name, weight in network.named_parameters() if name.endswith(".up"))


def test_update_fraction_scales_change_from_initial_weights(tiny_recipe, toy_dataset, tmp_path):
    initial_checkpoint = train_recipe(tiny_recipe, toy_dataset, tmp_path / "initial", "schedule.steps=1")
    initial_weight = initial_checkpoint.network.decoder.classifier.weight.detach().clone()

    def compute_update(fraction):
        settings, directory = ["schedule.steps=2", f"schedule.update_fraction={fraction}"], tmp_path / str(fraction)
        train_recipe(tiny_recipe, toy_dataset, directory, *settings, initial_checkpoint=initial_checkpoint)
        network = checkpoints.load(directory / "last.pt").network
        return network.decoder.classifier.weight - initial_weight

    whole_update = compute_update(1)
    assert whole_update.abs().max() > 1e-3
    torch.testing.assert_close(compute_update(0.25), 0.25 * whole_update)
    torch.testing.assert_close(initial_checkpoint.network.decoder.classifier.weight, initial_weight)


def test_update_fraction_without_matching_initial_model_fails(tiny_recipe, toy_dataset, trained_run, tmp_path):
    for checkpoint in (None, checkpoints.load(trained_run / "last.pt")):  # which has a floor head
        with pytest.raises(BadParameterError, match=r"update_fraction=0\.5 requires a --start-from model"):
            train_recipe(
                tiny_recipe, toy_dataset, tmp_path, "schedule.update_fraction=0.5", initial_checkpoint=checkpoint
            )


def test_train_with_floor_head_and_no_floor_labels_warns(tiny_recipe, toy_dataset, tmp_path, caplog):
    train_recipe(tiny_recipe, toy_dataset, tmp_path, "schedule.steps=1", "network.floor=true")
    assert "the floor output is not trained" in caplog.text


def test_resume_with_different_initial_model_fails(tiny_recipe, toy_dataset, trained_run, tmp_path):
    initial_checkpoint = checkpoints.load(trained_run / "last.pt")
    arguments = (tiny_recipe, toy_dataset, tmp_path, "schedule.steps=1", "network.floor=true")
    last_checkpoint = train_recipe(*arguments, initial_checkpoint=initial_checkpoint)
    train_recipe(*arguments, initial_checkpoint=initial_checkpoint)
    with pytest.raises(BadParameterError, match="did not start from the --start-from model"):
        train_recipe(*arguments, initial_checkpoint=last_checkpoint)


@pytest.mark.parametrize("name", ["best.pt", "validation/classes.txt", "validation/masks/0.png"])
def test_new_run_keeps_existing_user_file(tiny_recipe, toy_dataset, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("user data")
    with pytest.raises(BadParameterError, match="--overwrite"):
        train_recipe(tiny_recipe, toy_dataset, tmp_path, "schedule.calibrate=true")
    assert (tmp_path / name).read_text() == "user data"


def test_data_directory_that_recipe_does_not_read_logs_warning(tiny_recipe, toy_dataset, tmp_path, caplog):
    open_splits(read_recipe(tiny_recipe, ["data=[{folder='rooms'}]"]), [toy_dataset.parent, tmp_path])
    assert [message for message in caplog.messages if "no effect" in message] == [
        f"--data {tmp_path} has no effect: the recipe reads only rooms"
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train gdd --data . --set seed=1 --set seed=2", "seed takes one value"),
        ("train gdd --data . --set schedule.steps=1 --set schedule.epochs=2", "schedule.epochs has no effect"),
        ("train gdd --data . --set imagenet=r50.pth --start-from default", "imagenet has no effect"),
        ("finetune . --set imagenet=r50.pth", "imagenet has no effect"),
        ("finetune . --set data=[{}] --split train", "--split has no effect"),
    ],
)
def test_option_without_effect_is_usage_error(tmp_path, arguments, message):
    result = CliRunner().invoke(main, [*arguments.split(), "-o", str(tmp_path / "output")])
    assert result.exit_code == 2
    assert message in result.stderr
