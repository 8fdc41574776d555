import tomllib
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import load_derainer

from derain.catalog import DERAINERS, locate_model
from derain.errors import UsageError
from derain.networks.exported import read_exported
from derain.training.recipe import parse_recipe
from derain.training.recipe_files import BUILT_IN, load_recipe


@pytest.mark.parametrize("name", BUILT_IN)
def test_recipe_round_trips_through_dict(name):
    recipe = load_recipe(name)
    assert parse_recipe(asdict(recipe)) == recipe


@pytest.mark.parametrize("model", [*DERAINERS, "wiper", "rain-classifier"])
def test_shipped_model_has_the_network_of_its_recipe(model):
    card = (
        load_derainer("best").card.wiper
        if model == "wiper"
        else read_exported(locate_model(model))[0].summary()
    )
    assert parse_recipe(card["recipe"]).network == load_recipe(model).network


@pytest.mark.parametrize("model", [*DERAINERS, "wiper"])
def test_shipped_model_has_one_recipe_and_one_for_a_gpu(model):
    assert load_recipe(f"gpu-{model}").network == load_recipe(model).network


def test_recipe_extends_others_relative_to_its_file():
    Path("recipes/base").mkdir(parents=True)
    Path("recipes/base/a.toml").write_text('extends = "best"\nseed = 3\n[training]\nbatch = 2\nema = 0')
    Path("recipes/b.toml").write_text("[training]\nbatch = 4")
    Path("recipes/c.toml").write_text(
        'extends = ["base/a.toml", "b.toml"]\n[training]\nsteps = 5\n[data]\nrain = { fine = 1 }'
    )
    best, recipe = load_recipe("best"), load_recipe("recipes/c.toml")
    assert recipe.training == replace(best.training, batch=4, ema=0, steps=5, minutes=None)
    assert (recipe.seed, recipe.loss, recipe.data.rain) == (3, best.loss, {"fine": 1})


def test_other_network_name_drops_inherited_network_and_loss_keys():
    Path("a.toml").write_text('extends = "best"\n[network]\nname = "damnet"')
    recipe = load_recipe("a.toml")
    assert (recipe.network["width"], recipe.training) == (64, load_recipe("best").training)


@pytest.mark.parametrize(
    ("extends", "cause"),
    [('"a.toml"', "cycle"), ('"gone.toml"', "gone.toml: no such file"), ("3", "extends")],
)
def test_invalid_extends_is_rejected(derain, extends, cause):
    Path("a.toml").write_text(f"extends = {extends}")
    assert cause in derain("train", "a.toml", status=2).err


@pytest.mark.parametrize("byte_order_mark", ["", "\ufeff"])
@pytest.mark.parametrize("line_end", ["\r\n", "\n", "\r"])
def test_recipe_accepts_bom_and_any_line_ending(byte_order_mark, line_end):
    Path("a.toml").write_bytes(
        (byte_order_mark + BUILT_IN["demo"].read_text().replace("\n", line_end)).encode()
    )
    assert load_recipe("a.toml") == load_recipe("demo")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            "training.learning_rat=1",
            "unknown key training.learning_rat; did you mean training.learning_rate?",
        ),
        ("training.batch=0", "training.batch must be at least 1"),
        ("training.batch=true", "training.batch must be an integer"),
        ("training.learning_rate=nan", "training.learning_rate must be a number"),
        ("training.crops=[50]", "training.crops must be multiples of 8"),
        ("training.epochs=3", "training.epochs needs"),
        ("network.name=resnet", "network.name must be one of"),
        ("network.blocks=[1]", "network.blocks"),
        ("loss.physical=1", "unknown key loss.physical"),
        ("data.rain.snow=1", "data.rain.snow is no kind of rain"),
        ("data.source=photos", "pass --data"),
        ("start_from=best", "has another network."),
        ("format=2", "upgrade derain"),
    ],
)
def test_invalid_setting_is_rejected_before_any_work(derain, change, message):
    assert message in derain("train", "demo", "--set", change, status=2).err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("content", "message"), [(b"a = ", "a.toml: Invalid"), ("a = 1".encode("utf-16"), "UTF-8")]
)
def test_unreadable_recipe_is_reported(derain, content, message):
    Path("a.toml").write_bytes(content)
    assert message in derain("train", "a.toml", status=2).err


KEYS = [
    (table, key)
    for table, keys in asdict(load_recipe("demo")).items()
    if isinstance(keys, dict)
    for key in keys
]


@given(st.sampled_from(KEYS), st.sampled_from([{"a": "b"}, [[1]], -1.5, [None, None]]))
def test_invalid_value_error_names_key(key_path, value):
    table = tomllib.loads(BUILT_IN["demo"].read_text())
    table[key_path[0]][key_path[1]] = value
    with pytest.raises(UsageError, match=r"\.".join(key_path)):
        parse_recipe(table)
