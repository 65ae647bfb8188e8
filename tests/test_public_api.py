import ast
import os
import pkgutil
import re
import subprocess
import sys
import tomllib

import pytest

import visadj_plugin
from scripts.generate_reference import (
    ROOT,
    ModelSettings,
    Options,
    Recipe,
    iter_fields,
    list_public_definitions,
    render_pages,
)

PUBLIC_DEFINITIONS = list_public_definitions()


def test_reference_pages_match_source():
    stale_pages = [path.name for path, content in render_pages().items() if path.read_text("utf-8") != content]
    assert not stale_pages, "Run `make docs`."


@pytest.mark.parametrize("model", [ModelSettings, Recipe, Options])
def test_every_configuration_key_has_description(model):
    assert [key for key, field in iter_fields(model) if not field.description] == []


@pytest.mark.parametrize("name", PUBLIC_DEFINITIONS)
def test_public_function_documents_arguments_and_result(name):
    definition = PUBLIC_DEFINITIONS[name][1]
    docstring = ast.get_docstring(definition)
    assert docstring
    if isinstance(definition, ast.FunctionDef):
        assert "Args:" in docstring
        assert "Returns:" in docstring or ast.unparse(definition.returns) == "None"


def test_ruff_docstring_rules_cover_every_public_module():
    ignores = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["lint"]["per-file-ignores"]
    (pattern,) = (pattern for pattern, rules in ignores.items() if rules == ["D"])
    public_modules = {path.relative_to(ROOT).as_posix() for path, _ in PUBLIC_DEFINITIONS.values()}
    assert set(re.findall(r"[\w/]+\.py", pattern)) == public_modules


def test_no_submodule_shadows_exported_name():
    submodules = {module.name for module in pkgutil.iter_modules(visadj_plugin.__path__)}
    assert not submodules & set(visadj_plugin.__all__)


def test_mypy_reports_wrong_argument_in_external_script(tmp_path):
    lines = ["import visadj_plugin", "visadj_plugin.extract_roads('scene.tif', workers='two')"]
    lines += ["visadj_plugin.extract_road", *(f"reveal_type(visadj_plugin.{name})" for name in visadj_plugin.__all__)]
    (tmp_path / "script.py").write_text("\n".join(lines))
    # Skipping site-packages saves the minute that analyzing torch takes.
    command = [sys.executable, "-m", "mypy", "--no-site-packages", "--follow-imports=silent", "script.py"]
    environment = os.environ | {"MYPYPATH": str(ROOT)}
    output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    assert re.findall(r"script.py:(\d+): error: .*\[([\w-]+)\]", output) == [("2", "arg-type"), ("3", "attr-defined")]
    assert output.count('Revealed type is "def') + output.count('"Overload(') == len(visadj_plugin.__all__)
