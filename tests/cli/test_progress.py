from types import SimpleNamespace

import pytest

from visadj_plugin.cli import common


@pytest.mark.parametrize(
    ("mode", "expected_lines"),
    [
        ("", ["Extracting: 7 of 10, 0:01:00 remaining"]),
        ("all", ["Extracting: 6 of 10, 0:01:20 remaining", "Extracting: 7 of 10, 0:01:00 remaining"]),
    ],
)
def test_show_progress_without_terminal_excludes_resumed_work(mode, expected_lines, monkeypatch, capsys):
    monkeypatch.setenv("VISADJ_PROGRESS", mode)
    monkeypatch.setattr(common, "time", SimpleNamespace(monotonic=iter([0, 0, 20, 40]).__next__))
    with common.show_progress("Extracting") as update_progress:
        for completed in (5, 6, 7):
            update_progress(completed, 10)
    assert capsys.readouterr().err.splitlines() == expected_lines
