"""This directory is a test fake with SAM-Road++'s interfaces. It shares no code with SAM-Road++."""

from pathlib import Path

import addict
import yaml


def load_config(name):
    return addict.Dict(yaml.safe_load(Path(name).read_text()))


def create_output_dir_and_save_config(name, config):
    directory = Path("save", name)
    for part in ("graph", "mask"):
        (directory / part).mkdir(parents=True, exist_ok=True)
    (directory / "config.yaml").write_text(yaml.safe_dump(config.to_dict()))
    return directory
