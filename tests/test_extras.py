import configparser
import sys
from importlib import import_module
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from visadj_plugin import InputError, extras


def test_require_extra_reports_install_command_for_missing_module(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r'(?s)^scheduler requires .*pip install "visadj-road\[cluster\]"$'):
        extras.require_extra("cluster", "scheduler")


def test_translate_missing_extra_converts_only_modules_of_extras(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match=r"visadj-road\[train\]"), extras.translate_missing_extra("Training"):
        import_module("timm")
    with pytest.raises(ModuleNotFoundError), extras.translate_missing_extra("Training"):
        import_module("unrelated_module")


def test_extra_modules_belong_to_declared_requirements():
    config = configparser.ConfigParser()
    config.read(Path(__file__).parents[1] / "setup.cfg")
    requirements, distributions = config["options.extras_require"], packages_distributions()
    for extra, modules in extras._EXTRA_MODULES.items():
        declared = requirements[extra].replace("visadj-road[train]", requirements["train"])
        for module in modules:
            assert any(name.replace("_", "-") in declared for name in distributions[module]), (extra, module)
