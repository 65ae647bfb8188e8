"""Downloads from the Hugging Face Hub."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from visadj_plugin.errors import InputError


def download_model_files(name: str, files: list[str], optional: Sequence[str] = ()) -> Path:
    """Download `files` and any `optional` files of the repository `name`, and return their cache directory."""
    if not re.fullmatch(r"\w[\w-]*/\w[\w.-]*", name) or name.endswith((".ckpt", ".pt", ".pth", ".safetensors")):
        raise InputError(f"{name}: no such file or directory. Check the path.")
    if Path(name).parent.is_dir():
        # A mistyped local path must not be sent to the Hub, where it could name an unrelated model.
        raise InputError(f"{name}: no such file or directory in {Path(name).parent}. Check the path.")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        for file in optional:
            with suppress(EntryNotFoundError):
                hf_hub_download(name, file)
        return [Path(hf_hub_download(name, file)) for file in files][-1].parent
    except Exception as error:  # the client propagates the exceptions of its HTTP library
        raise InputError(
            f"{name}: is not a local path, and Hugging Face did not serve its {' and '.join(files)} "
            f"({type(error).__name__}). Check the name and the connection."
        ) from error
