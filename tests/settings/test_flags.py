import re
import subprocess
import sys

import pytest

from evenstep import flags
from evenstep.base.runtime import prefer_onednn
from evenstep.planning.plan import given_flags
from evenstep.settings.layers import TrainRequest
from evenstep.settings.train import TrainSettings
from tests.harness import ROOT, evenstep, resolved, user_error


def settings_of(*arguments):
    return flags.parse("train", ["--logdir=x", *arguments]).flags


def test_delf_flags_keep_their_defaults():
    expected = {
        **{"debug": False, "seed": 0, "initial_lr": 0.01, "batch_size": 32, "max_iters": 500_000, "image_size": 321},
        **{"block3_strides": True, "use_augmentation": True, "attention_loss_weight": 1.0, "use_autoencoder": True},
        **{"delg_global_features": False, "delg_gem_power": 3.0, "delg_embedding_layer_dim": 2048},
        **{"delg_scale_factor_init": 45.25, "delg_arcface_margin": 0.1, "reconstruction_loss_weight": 10.0},
        "autoencoder_dimensions": 128,
    }
    assert {name: getattr(settings_of(), name) for name in expected} == expected


def test_a_delf_command_line_parses():
    settings = settings_of(
        *("--dataset_version=gld_v2_clean", "--autoencoder_dimensions=128.0", "--local_feature_map_channels", "1024.0"),
        *("--block3_strides=False", "--nouse_autoencoder", "--train_file_pattern=a*, b@3"),
    )
    assert given_flags(TrainRequest({"dataset_version": settings.dataset_version}), None).num_classes == 81_313
    assert (settings.autoencoder_dimensions, settings.local_feature_map_channels) == (128, 1024)
    assert not settings.block3_strides and not settings.use_autoencoder
    assert settings.train_file_pattern == ("a*", "b@3")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--imagenet_checkpoint=x.h5 --init_from=y", "not both"),
        ("--profile_steps=9,3", "the first and the last step"),
        ("--batchsize=4", "Did you mean --batch_size?"),
        ("--num_shards=2", "is a flag of `build`"),
        ("--batch_size=0", "must be from 1 to"),
        ("--batch_size=2.5", "whole number"),
        ("--initial_lr=nan", "must be 0 or more"),
        ("--initial_lr=0,1", "must be a number"),
        ("--debug=maybe", "--debug"),
        ("--optimizer=adam", "Did you mean adamw?"),
        ("--max_iters=5 --epochs=1", "not both"),
        ("--dataset_version=gld_v1 --num_classes=5", "14951"),
        ("--train_file_pattern train-0 train-1", "quote patterns"),
        ("--recipe=dmeo", "Did you mean demo?"),
        ("--tpu=local --strategy=mirrored", "--strategy=tpu"),
    ],
)
def test_bad_flags_are_refused_with_a_remedy(arguments, words):
    assert words in user_error("--logdir=x", *arguments.split())


def test_commands_and_logdir_are_checked():
    assert "--logdir" in user_error()
    assert "Name the training data" in user_error("diagnose")
    assert "Did you mean build?" in user_error("biuld")
    assert "--output_directory" in user_error("build", source="x")


@pytest.mark.parametrize("order", [1, -1])
def test_a_typed_flag_beats_the_recipe_and_displaces_its_alternative(order):
    typed = ["--max_iters=7", "--train_file_pattern=mine-*", "--image_size=20", "--recipe=fashion_mnist"][::order]
    settings = resolved(settings_of(*typed))
    assert (settings.max_iters, settings.epochs, settings.dataset, settings.backbone) == (7, 0, "", "convnet")
    assert "resize(20)" in settings.pp_train


def test_a_recipes_warm_up_shrinks_but_a_typed_one_is_refused(capsys, mlp, tmp_path):
    settings = resolved(TrainSettings(warmup_steps=200, epochs=2, batch_size=10), examples=250)
    assert (settings.max_iters, settings.warmup_steps) == (50, 5)
    assert "shrinks from 200 to 5" in capsys.readouterr().err
    assert "--warmup_steps=6" in user_error(logdir=tmp_path, warmup_steps=6, **mlp)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_reads_alike_however_it_was_saved(tmp_path, encoding):
    text = "# Mine\r\n\r\n  --batch_size = 8 \\\r\n--pp_train='decode|resize(9)'\r\n--noblock3_strides"
    (tmp_path / "mine.flags").write_bytes(text.encode(encoding))
    expected = {"batch_size": 8, "pp_train": "decode|resize(9)", "block3_strides": False}
    assert flags.parse("train", ["--logdir=x", f"--recipe={tmp_path / 'mine.flags'}"]).from_recipe == expected


@pytest.mark.parametrize("line", ["batch_size=8", "--batch_size 8", "--seed=1 --debug", "--bogus=1", "--recipe=demo"])
def test_a_bad_recipe_line_is_named(tmp_path, line):
    (tmp_path / "mine.flags").write_text(f"--seed=1\n{line}\n")
    assert "mine.flags, line 2" in user_error(recipe=tmp_path / "mine.flags", logdir="x")


def test_debug_yields_to_typed_flags():
    settings = settings_of("--debug", "--max_iters=3")
    assert (settings.batch_size, settings.max_iters, settings.save_interval) == (4, 3, 1)


def test_help_and_flag_errors_do_not_load_tensorflow():
    script = "import main, sys; main.main(['--help']); main.main(['--bogus']); sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True).returncode == 0
    assert "--micro_batch_size" in evenstep("--help").out
    assert "--num_shards" in evenstep("build", "--help").out


@pytest.mark.parametrize(
    ("before", "machine", "features", "after"),
    [(None, "x86_64", {"avx2"}, "1"), ("0", "x86_64", {"avx2"}, "0"), (None, "aarch64", {"asimd"}, None)],
)
def test_onednn_is_turned_on_unless_the_user_chose(before, machine, features, after):
    environment = {"TF_ENABLE_ONEDNN_OPTS": before} if before else {}
    prefer_onednn(environment, machine, features)
    assert environment.get("TF_ENABLE_ONEDNN_OPTS") == after


def test_help_shows_flags_in_groups_and_only_those_of_its_command():
    assert "Optimiser:\n  --batch_size" in evenstep("--help").out and "  predict " in evenstep("--help").out
    shown = evenstep("build", "--help").out
    assert "named fields:\n  --image_directory" in shown and "predict" not in shown and "--logdir" not in shown


@pytest.mark.parametrize(
    "flag",
    [
        *("batch_size=1e12", "num_classes=1e9", "num_devices=10000", "image_size=1e6", "max_iters=1e30"),
        *("epochs=1e300", "delg_embedding_layer_dim=1e9", "pp_train=decode|resize(99999)|resize(8)"),
    ],
)
def test_an_absurd_size_meets_a_stated_limit(mlp, tmp_path, flag):
    message = user_error(f"--{flag}", logdir=tmp_path, train_file_pattern=mlp["train_file_pattern"], backbone="mlp")
    assert re.search(r"(from 1 to|at most) [\d,]+", message)


def test_a_flag_file_reads_alike_however_it_was_saved(tmp_path):
    (tmp_path / "flags").write_text(f"# Mine\r\n--flagfile={tmp_path}/flags\r\n--source='café'\r\n", encoding="utf-16")
    assert "--source=café does not exist" in user_error("build", flagfile=tmp_path / "flags", output_directory=tmp_path)


@pytest.mark.parametrize("command", ["", *flags.COMMANDS])
def test_help_fits_80_lines_and_helpfull_has_the_rest(command):
    short, full = (evenstep(*command.split(), flag).out for flag in ("--help", "--helpfull"))
    assert len(short.splitlines()) <= 80 and "--verbosity" in full and "--undefok" in full
    assert all(f"{name} " in full for name in flags.COMMANDS[command or "train"].own_options)


def test_undefok_passes_over_flags_of_other_programs():
    assert settings_of("--undefok=master,xm", "--master=local", "--noxm", "--seed=3").seed == 3


def test_verbosity_shows_a_traceback_only_if_asked():
    for words, is_shown in ((["--verbosity=1"], True), (["--v=0", "--alsologtostderr"], False), ([], False)):
        result = subprocess.run([sys.executable, "main.py", "score", *words], cwd=ROOT, capture_output=True, text=True)
        assert (result.returncode, "Traceback" in result.stderr) == (
            2,
            is_shown,
        ) and "needs --protocol" in result.stderr


def test_photos_may_be_named_by_several_flags():
    assert flags.parse("search", ["--index_path=i", "--images=a,b", "--images=c"]).images == ("a", "b", "c")
