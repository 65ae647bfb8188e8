"""Execution of the `visadj` command, with progress and cancellation."""

import json
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import QgsProcessingException, QgsProcessingFeedback

EXECUTABLE_SETTING = "VISADJ_EXECUTABLE"
_PROGRESS_PATTERN = re.compile(r"\w+: (\d+) of ([1-9]\d*), .* remaining")
# QGIS points these at its own Python, GDAL and PROJ, which are incompatible with those of the command.
_QGIS_VARIABLES = ("PYTHONHOME", "PYTHONPATH", "GDAL_DATA", "GDAL_DRIVER_PATH", "PROJ_LIB", "PROJ_DATA")
_POLL_INTERVAL_SECONDS = 0.1


def find_executable() -> str:
    """Return the configured executable, or else that of the installation that wrote the plug-in, or else on PATH."""
    if configured_path := ProcessingConfig.getSetting(EXECUTABLE_SETTING):
        executable = shutil.which(configured_path)
    else:
        directory = json.loads(Path(__file__).with_name("installation.json").read_text("utf-8"))["directory"]
        search_path = os.pathsep.join([directory, str(Path(directory, "Scripts")), os.environ.get("PATH", "")])
        executable = shutil.which("visadj", path=search_path)
    if executable is None:
        raise QgsProcessingException(
            f"The executable {configured_path or 'visadj'} was not found. "
            "Set its path under Settings > Options > Processing > Providers > VisAdj Road."
        )
    return executable


def run_command(arguments: list[str], feedback: QgsProcessingFeedback) -> str:
    """Run `visadj` with `arguments` and return its stdout. Raises QgsProcessingException on failure or cancellation."""
    command = [find_executable(), *arguments]
    feedback.pushCommandInfo(subprocess.list2cmdline(command))
    environment = {name: value for name, value in os.environ.items() if name not in _QGIS_VARIABLES}
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**environment, "VISADJ_PROGRESS": "all", "PYTHONIOENCODING": "utf-8"},
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    with process, ThreadPoolExecutor(2) as executor:
        output, messages = executor.submit(process.stdout.read), executor.submit(_forward_messages, process, feedback)
        while process.poll() is None:
            if feedback.isCanceled():
                _terminate_process(process)
                raise QgsProcessingException("visadj was canceled.")
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_INTERVAL_SECONDS)
    if process.returncode:
        raise QgsProcessingException(f"visadj exited with status {process.returncode}: {messages.result()}")
    feedback.setProgress(100)
    return output.result()


def _forward_messages(process: subprocess.Popen, feedback: QgsProcessingFeedback) -> str:
    """Pass stderr to `feedback` as progress and log lines, and return the last log line."""
    last_message = ""
    for line in map(str.rstrip, process.stderr):
        if match := _PROGRESS_PATTERN.fullmatch(line):
            feedback.setProgress(100 * int(match[1]) / int(match[2]))
        elif line:
            feedback.pushConsoleInfo(line)
            last_message = line
    return last_message


def _terminate_process(process: subprocess.Popen) -> None:
    """End `process` and its children. On Windows, the executable is a launcher whose child does the work."""
    if os.name == "nt":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
    else:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
