import json

import numpy as np
import pytest

from gnrl.tracks import Tracks, read_motion, read_skeleton, read_tracks
from gnrl_envs.particles import simulate
from gnrl_experiments.cli.main import main

TABLE = "time,object,x,y\n0,a,1,2\n0,b,3,4\n0.5,a,5,6\n0.5,b,7,8\n1,a,9,10\n1,b,11,12.5\n"
ASF = """:units
  length 0.0254
  angle deg
:root
  order TX TY TZ RX RY RZ
  axis XYZ
:bonedata
  begin
    name thigh
    direction 0 -1 0
    length 2
    axis 0 90 0 XYZ
    dof rx
    limits (-180 180)
  end
  begin
    name shin
    direction 0 -1 0
    length 1
    axis 0 0 0 XYZ
  end
:hierarchy
  begin
    root thigh
    thigh shin
  end
"""
AMC = (
    ":DEGREES\n1\nroot 1 2 3 0 0 0\nthigh 0\n2\nroot 0 0 0 0 0 0\nthigh 90\n3\nroot 0 0 0 90 90 0\nthigh 0\n"
)


def write_file(directory, text, name="tracks.csv"):
    (directory / name).write_text(text, encoding="utf-8")
    return directory / name


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace("y\n", "y\nT,Track ID,X,Y\n(sec),,(mm),(mm)\n"),
        TABLE.replace("\n0", "\n2025-06-30T23:59:59")
        .replace("\n1,", "\n2025-07-01T02:00:00+02:00,")
        .replace("59,", "59Z,")
        .replace("59.5,", "59.5Z,"),
        "Run 3\n\n"
        + TABLE.replace(",", ";").replace(".", ",").replace("time;object;x;y", "Time; Object; X; Y"),
        "object,y,note,x,time\na,10,,9,1\na,2,,1,0\na,6,,5,0.5\n\nb,8,,7,0.5\nb,4,,3,0\nb,12.5,,11,1\n",
    ],
)
def test_table_variants_give_identical_tracks(text, tmp_path):
    tracks = read_tracks(write_file(tmp_path, text))
    assert (tracks.names, tracks.axes, tracks.dt) == (("a", "b"), ("x", "y"), 0.5)
    assert tracks.positions.flatten().tolist() == [*range(1, 12), 12.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("0.5,b,7,8\n", ""), "'b' has no row at the time 0.5"),
        (TABLE.replace("1,b", "1,B"), "'B' has 1 of 3"),
        (TABLE.replace("1,b", "1,"), "row 7, column 'object': the cell is empty"),
        (TABLE + "1,a,0,0\n", "row 8.*'a' has two rows"),
        (TABLE.replace("\n1,", "\n3,"), "Resample"),
        (TABLE.replace("object", "id"), "no column 'object'"),
        (TABLE.replace(",9,", ",,"), "row 6.*not a number"),
    ],
)
def test_invalid_table_raises(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_tracks(write_file(tmp_path, text))


@pytest.mark.parametrize(("rate", "decimals"), [(120, 3), (240, 3), (30, 2)])
def test_rounded_timestamps_give_exact_interval(rate, decimals, tmp_path):
    rows = [f"{frame / rate:.{decimals}f},a,{frame}\n" for frame in range(5, 55)]
    tracks = read_tracks(write_file(tmp_path, "time,object,x\n" + "".join(rows)))
    assert tracks.dt == pytest.approx(1 / rate, rel=1e-9)
    del rows[20]
    with pytest.raises(ValueError, match="Resample"):
        read_tracks(write_file(tmp_path, "time,object,x\n" + "".join(rows)))


def test_relations_command_finds_springs_and_writes_forecast(tmp_path, capsys):
    (states,), (relations,) = simulate("springs", 1, 5, 90, seed=1)
    # A spreadsheet would evaluate the first name as a formula.
    names = ["=a", "b", "c", "d", "e"]
    # Map coordinates in millimetres.
    positions = 1000 * states[..., :2].astype(float) + 5e9
    Tracks.from_array(positions[:80], 0.1, names).save(tmp_path / "tracks.csv")
    arguments = f"relations {tmp_path}/tracks.csv --updates 120 --frames 10 --json"
    arguments += f" --forecast {tmp_path}/next.csv --plot {tmp_path}/links.png"
    assert main(arguments.split()) == 0
    actual_relations = {
        (row["from"], row["to"], row["type"]) for row in json.loads(capsys.readouterr().out)["relations"]
    }
    assert actual_relations == {
        (names[first], names[second], "1 (attracts)") for first, second in np.argwhere(np.triu(relations))
    }
    forecast = read_tracks(tmp_path / "next.csv")
    assert forecast.starts == pytest.approx([8]) and forecast.names == tuple(names)
    assert '"\'=a"' in (tmp_path / "next.csv").read_text()
    assert abs(forecast.positions[0] - positions[80:]).max() < 0.1 * abs(positions[79] - positions[80:]).max()
    assert main(arguments.split()) == 2 and "exists already" in capsys.readouterr().err


def test_read_motion_applies_bone_axes_and_hierarchy(tmp_path):
    tracks = read_motion(
        write_file(tmp_path, AMC, "a.amc"), read_skeleton(write_file(tmp_path, ASF, "a.asf"))
    )
    assert tracks.names == ("root", "thigh", "shin")
    assert tracks.positions[0, :, 2] == pytest.approx(np.array([[1, -1, 3], [-3, 0, 0], [-3, 0, 0]]))


@pytest.mark.parametrize(
    ("skeleton", "motion", "message"),
    [
        (ASF.replace("thigh shin", "thigh foot"), AMC, "line 25: the skeleton has 0 bones named 'foot'"),
        (ASF.replace("root thigh", "shin thigh"), AMC, "hang from the root"),
        (ASF.replace("length 2", "length two"), AMC, "line 11"),
        (ASF, AMC.replace("thigh 90\n", ""), "frame 2 needs one line for thigh"),
        (ASF, AMC.replace("thigh 90", "thigh 90 0"), "line 7: it needs 1 finite"),
        (ASF, AMC.replace("\n3\n", "\n5\n"), "next frame's number"),
    ],
)
def test_invalid_motion_capture_error_gives_line_number(skeleton, motion, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_motion(
            write_file(tmp_path, motion, "a.amc"), read_skeleton(write_file(tmp_path, skeleton, "a.asf"))
        )
