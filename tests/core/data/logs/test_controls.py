"""List-valued cells, separate files, calibration, clipping and PD servos."""

import mujoco
import numpy as np
import pytest

import gnrl
import gnrl_envs
from gnrl.data.logs import buffers
from gnrl.data.logs import table as text_table
from gnrl_experiments.cli.main import main

LEG = """<mujoco><option timestep="0.01"/><worldbody><body name="trunk" pos="0 0 1">{base}<geom size="0.1"/>
  <body><joint name="hip" axis="0 1 0" range="-60 60"/><geom size="0.05" pos="0 0 -0.4"/></body>
  </body></worldbody><actuator>{actuator}</actuator>{keyframe}</mujoco>"""
FLOATING_LEG = LEG.format(
    base="<freejoint/>",
    actuator='<motor name="hip" joint="hip" gear="2" ctrlrange="-1.5 1.5"/>',
    keyframe='<keyframe><key qpos="0 0 1 1 0 0 0 0.3"/></keyframe>',
)


@pytest.mark.parametrize("cell_format", ['"[{}, {}]"', '"({},{})"', "[ {}  {}]", "\"array('d', [{}, {}])\""])
def test_list_valued_cells_equal_separate_columns(cell_format, import_log, table, assert_episodes_close):
    rows = [f"{t},{cell_format.format(x, a)},{cell_format.format(v, w)},{u}" for t, x, a, v, w, u in table]
    text = "\n".join(["time,q,v,force", *rows])
    result = import_log(text, positions="q", velocities=["v[0]", "v[1:]"])
    assert_episodes_close(result.episodes, import_log(table).episodes)
    rows[20] = f'{table[20, 0]},"[1, 2, 3]","[1, 2]",0'
    with pytest.raises(ValueError, match=r"row 22, column 'q'.* is not a list of 2 numbers"):
        import_log("\n".join(["time,q,v,force", *rows]), positions="q", velocities="v")


def test_number_in_parentheses_is_not_a_list(import_log):
    with pytest.raises(ValueError, match=r"'\(0.5\)' is not a number"):
        import_log("time,x,angle,speed,spin,force\n0,0,0,0,0,(0.5)\n0.01,0,0,0,0,(0.25)\n")


def test_numpy_blocks_and_the_general_parser_agree(monkeypatch, import_log, table, format_csv):
    lines = format_csv(table).splitlines()
    lines[150:150] = ["# paused", ""]
    expected = import_log("\n".join(lines))
    monkeypatch.setattr(text_table, "CHUNK_ROW_COUNT", 16)
    monkeypatch.setattr(buffers, "BLOCK_ROW_COUNT", 64)
    monkeypatch.setattr(buffers, "MIN_MAPPED_BYTES", 256)
    actual = import_log("\n".join(lines))
    assert actual.counts == expected.counts
    assert np.array_equal(actual.episodes.digests, expected.episodes.digests)
    lines[250] = lines[250].rpartition(",")[0] + ",inf"
    with pytest.raises(ValueError, match="row 251, column 'force': inf is not a finite"):
        import_log("\n".join(lines))


def test_unix_timestamps_at_one_kilohertz_give_the_exact_step(import_log, table):
    table[:, 0] = 1_700_000_000 + np.arange(len(table)) / 1000
    assert import_log(table, velocities=()).episodes.dt == 0.001


def test_commands_in_another_file_are_held_at_their_own_rate(tmp_path, table, episode, format_csv):
    commands = table[3::4][:, [0, 5]]
    for run in "ab":
        (tmp_path / f"{run}_state.csv").write_text(format_csv(table[:, :3] + [50, 0, 0], "t,x,angle"))
        (tmp_path / f"{run}_command.csv").write_text(format_csv(commands + np.array([50, 0]), "t,x"))
    options = {"time": "t", "positions": ["*_state.csv:x", "*_state.csv:angle"], "robot": episode.robot}
    result = gnrl.import_logs(tmp_path, controls="*_command.csv:x", episode_length=500, **options)
    assert [counts["incomplete"] for counts in result.counts] == [3, 3]
    np.testing.assert_allclose(result.episodes.qpos[:298], episode.qpos[3:], atol=1e-8)
    np.testing.assert_allclose(result.episodes.actions[:297, 0], commands[:, 1].repeat(4)[:297], atol=1e-8)
    with pytest.raises(ValueError, match=r"'x' names no file.*'a_command.csv'"):
        gnrl.import_logs(tmp_path, controls="x", **options)
    with pytest.raises(ValueError, match="Name their time column"):
        gnrl.import_logs(tmp_path, controls="*_command.csv:x", step=0.01, **options | {"time": None})


def test_scale_and_offset_precede_the_unit_conversion(import_log, table, assert_episodes_close):
    expected = import_log(table).episodes
    table[:, 2] = (np.degrees(table[:, 2]) - 30) / -2
    table[:, 4] = np.degrees(table[:, 4])
    result = import_log(table, scale={"angle": -2}, offset={"Angle": 30}, degrees=True)
    assert_episodes_close(result.episodes, expected)
    with pytest.raises(ValueError, match="scale of 'elbow' applies to no imported column"):
        import_log(table, scale={"elbow": 2})


def test_controls_are_clipped_before_they_are_averaged(import_log, table, episode):
    table[:, 5] = 0
    table[[10, 21], 5] = [5, -1.5]
    result = import_log(table, step=2 * episode.dt)
    assert result.counts[0]["clipped"] == 2
    assert "Clipped 2 controls of slide" in result.notes[0]
    np.testing.assert_allclose(result.episodes.actions[[5, 10], 0], [0.5, -0.5])
    table[:, 5] = 400
    with pytest.raises(ValueError, match="Most of the column is far outside"):
        import_log(table)


def test_pd_log_of_a_suspended_robot_imports_with_one_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "leg.xml").write_text(FLOATING_LEG)
    time = 0.01 * np.arange(100)
    np.savez("log.npz", t=time, q=0.5 * np.sin(5 * time), target=1.3 * np.sin(5 * time))
    command = "import log.npz --time t --positions q --controls target --out {} --robot {}"
    assert main(command.format("data.npz", "leg.xml").split()) == 2
    assert "fixed base option" in capsys.readouterr().err
    assert main(command.format("data.npz", "leg.xml --fixed-base --kp 8 --kd 0.5").split()) == 0
    (episodes,) = gnrl.load_data("data.npz")
    robot = episodes.robot
    servo = '<position joint="hip" kp="8" kv="0.5" forcerange="-3 3"/>'
    model = mujoco.MjModel.from_xml_string(LEG.format(base="", actuator=servo, keyframe=""))
    assert robot.force_law[0].tolist() == [model.actuator_gainprm[0, 0], *model.actuator_biasprm[0, :3]]
    assert robot.force_range.tolist() == model.actuator_forcerange.tolist()
    assert robot.gear.tolist() == [[1]]
    assert (robot.source.path, robot.source.fixed_base) == (str(tmp_path / "leg.xml"), True)
    # A PD controller accepts targets beyond the joint's range, so they are not clipped.
    controls = episodes.actions[:, 0] * robot.control_range[0, 1].item()
    np.testing.assert_allclose(controls, 1.3 * np.sin(5 * time[:-1]), atol=1e-8)
    assert main(command.format("more.npz", "data.npz --scale target=2").split()) == 2
    assert "import all the logs together" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kd": 1}, "kd requires kp"),
        ({"kp": [1, 2]}, "one for each actuator"),
        ({"kp": -1}, "kp must be positive"),
        ({"fixed_base": True, "floating_base": True}, "exclude each other"),
    ],
)
def test_invalid_robot_options_are_rejected(options, message, tmp_path):
    (tmp_path / "leg.xml").write_text(FLOATING_LEG)
    with pytest.raises(ValueError, match=message):
        gnrl_envs.load_robot(tmp_path / "leg.xml", **options)
