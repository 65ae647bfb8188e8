"""Reading recipes."""

import random
from pathlib import Path

import pytest
import yaml

from visadj_plugin.errors import InputError
from visadj_plugin.training.recipe import Recipe, read_recipe, read_recipe_keys
from visadj_plugin.training.stages import parse_staged_recipe

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"


@pytest.mark.parametrize("path", sorted(CONFIG_DIRECTORY.glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_recipe_is_valid(path):
    if "stages" in (keys := read_recipe_keys(path)):
        assert len(parse_staged_recipe(keys).stages) > 1
    else:
        assert read_recipe(path) != Recipe()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n  head: {neighbors: 8}", r"unknown key 'model\.head\.neighbors'"),
        ("steps: many", "'steps'"),
        ("steps: [", "YAML"),
        ("steps: !!python/object/apply:os.getpid []", "YAML"),
        ("steps: 2027-13-45", "YAML"),
        ("steps: " + "1:" * 400 + "1.5", "YAML"),
        ("steps: " + "[" * 1000, "nested more than"),
        ("", "is empty"),
        ("- steps", "recipe.yaml"),
    ],
    ids=lambda value: value[:30],
)
def test_read_recipe_with_invalid_text_names_the_cause(tmp_path, text, message):
    (path := tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_recipe(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_recipe_accepts_editor_encodings(tmp_path, encoding):
    (path := tmp_path / "recipe.yaml").write_bytes("# é\r\n\r\nlearning_rate: 1e-4\r\n".encode(encoding))
    assert read_recipe(path).learning_rate == 1e-4


def test_read_recipe_accepts_numeric_tile_names():
    assert read_recipe({"set_aside": [12, "a"]}).set_aside == ("12", "a")


def test_read_recipe_of_mutated_text_returns_a_recipe_or_raises_input_error(tmp_path):
    rng = random.Random(0)
    lines = yaml.safe_dump(Recipe().model_dump(mode="json", include={"steps", "labels", "set_aside"})).splitlines()
    values = ["", "~", "[]", "{}", "&a [*a]", "&a {x: *a}", "-1", ".nan", "1e999", "!!set {a}", "!!int x", "\0", "3"]
    outcomes = set()
    for _ in range(150):
        mutated = lines.copy()
        index = rng.randrange(len(lines))
        mutated[index] = f"{lines[index].partition(':')[0]}: {rng.choice(values)}"
        (path := tmp_path / "recipe.yaml").write_text("\n".join(mutated))
        try:
            outcomes.add(type(read_recipe(path)))
        except InputError:
            outcomes.add(InputError)
    assert outcomes == {Recipe, InputError}


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([{"name": "a", "init": "b"}], "must name earlier stages"),
        ([{"name": "a"}, {"name": "a"}], "repeated"),
        ([{"name": "../a"}], "name"),
        ([{"name": "a"}, {"name": "b", "label_with": "a"}], "last stage"),
        ([{"name": "a", "teacher": "b"}, {"name": "b"}], "not an earlier training stage"),
        ([{"name": "a"}, {"name": "b", "stepz": 1}], "unknown key 'stepz'"),
    ],
)
def test_parse_staged_recipe_with_invalid_stage_names_the_cause(stages, message):
    with pytest.raises(InputError, match=message):
        parse_staged_recipe({"stages": stages})
