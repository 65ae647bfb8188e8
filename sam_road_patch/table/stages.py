"""Run the scripts of a patched checkout as resumable stages, one per device at a time."""

import logging
import os
import shutil
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from visadj_plugin.errors import InputError

log = logging.getLogger("visadj_plugin.table")  # The command line prints this hierarchy.

_SUPERVISED_KEY = "SAM_ROAD_PATCH_SUPERVISED"


def terminate_with_parent() -> None:
    """In a script that `run_script` started, raise SIGTERM once the parent has exited, which closes stdin.

    Otherwise the script would outlive a killed parent, and write the same files as the resumed stage.
    """

    def wait_for_eof() -> None:
        os.read(0, 1)
        signal.raise_signal(signal.SIGTERM)

    if os.environ.pop(_SUPERVISED_KEY, None):
        Thread(target=wait_for_eof, daemon=True).start()


def run_script(checkout: Path, arguments: Sequence[str], device: str, log_path: Path) -> None:
    """Run `python *arguments` in `checkout` on `device`, which is "cpu" or a CUDA index."""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": _resolve_visible_device(device), "PYTHONUNBUFFERED": "1"}
    last_lines: deque[bytes] = deque(maxlen=1)
    environment[_SUPERVISED_KEY] = "1"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with (
        log_path.open("ab", buffering=0) as log_file,
        subprocess.Popen([sys.executable, *arguments], cwd=checkout, env=environment, **pipes) as process,  # type: ignore[call-overload]
    ):
        for line in process.stdout:
            log_file.write(line)
            last_lines.append(line)
        process.wait()  # Leaving the block closes stdin, which would terminate the script.
    if process.returncode:
        cause = b"".join(last_lines).decode(errors="replace").strip()
        raise InputError(f"{arguments[0]} exited with status {process.returncode}: {cause}\nSee {log_path}.")


def _resolve_visible_device(device: str) -> str:
    """Return the child's CUDA_VISIBLE_DEVICES. An index is relative to this process's visible devices."""
    if device == "cpu":
        return ""
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible_devices.split(",")[int(device)] if visible_devices else device


class StageRunner:
    """Runs each named stage once. Its outputs go to `checkout/save/<name>`. Methods may be called from threads."""

    def __init__(self, checkout: Path, devices: Sequence[str]):
        self.checkout, self.free_devices = checkout, SimpleQueue[str]()
        self.error: Exception | None = None
        for device in devices:
            self.free_devices.put(device)

    def run_training(self, name: str, arguments: Sequence[str]) -> Path:
        """Train, or continue from the stage's last checkpoint, and return that checkpoint."""
        checkpoint = self.checkout / "save" / name / "last.ckpt"
        if not self._get_marker(name).exists():
            resume_arguments = ["--resume", str(checkpoint)] if checkpoint.exists() else []
            self._run_stage(name, ["train.py", *arguments, "--precision", "auto", *resume_arguments])
        return checkpoint

    def run_inference(self, name: str, arguments: Sequence[str]) -> Path:
        """Infer, discarding any partial output of this stage, and return the output directory."""
        directory = self.checkout / "save" / name
        if not self._get_marker(name).exists():
            shutil.rmtree(directory, ignore_errors=True)
            self._run_stage(name, ["inferencer.py", *arguments])
        return directory

    def _get_marker(self, name: str) -> Path:
        return self.checkout / "save" / f"{name}.done"

    def _run_stage(self, name: str, arguments: list[str]) -> None:
        marker = self._get_marker(name)
        marker.parent.mkdir(exist_ok=True)
        with self._acquire_device() as device:
            log.info("Running %s on device %s.", name, device)
            run_script(self.checkout, [*arguments, "--output_dir", name], device, marker.with_suffix(".log"))
        marker.touch()

    @contextmanager
    def _acquire_device(self) -> Iterator[str]:
        """Wait for a free device. After one stage has failed, no other is started."""
        device = self.free_devices.get()
        try:
            if self.error:
                raise self.error
            yield device
        except Exception as error:
            self.error = error
            raise
        finally:
            self.free_devices.put(device)
