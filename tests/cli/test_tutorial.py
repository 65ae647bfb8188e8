import re
import shlex
import shutil
import subprocess
from pathlib import Path

import geopandas

from visadj_plugin import read_network

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def test_tutorial_commands_produce_the_roads_that_the_map_lacks(visadj, program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, {})
            continue
        for name, *arguments in map(shlex.split, code.splitlines()):
            if name == "visadj":
                result = visadj(*arguments)
                assert result.exit_code == 0, result.stderr
            elif name == "python":
                exec(arguments[1], {})
            elif name == "cp":
                shutil.copy(*arguments)
            else:
                subprocess.run([program(name), *arguments], check=True)
    truth = geopandas.read_file("town/truth.geojson").to_crs(32626)
    removed_roads = truth[truth.index % 5 == 0].union_all()
    new_roads = read_network("new.osm").to_geodataframe().to_crs(32626).union_all()
    assert removed_roads.intersection(new_roads.buffer(5)).length > 0.7 * removed_roads.length
    assert new_roads.intersection(removed_roads.buffer(5)).length > 0.7 * new_roads.length
    assert Path("changes.html").stat().st_size > 100_000
