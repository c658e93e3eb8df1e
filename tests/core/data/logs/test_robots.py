import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import gnrl
import gnrl_envs
from gnrl_experiments.cli.main import main

INERTIAL = """<inertial><origin xyz="0 0 0.3"/><mass value="1"/>
    <inertia ixx="0.1" iyy="0.1" izz="0.1" ixy="0" ixz="0" iyz="0"/></inertial>"""
URDF = f"""<robot name="cart">
  <joint name="rail" type="prismatic"><parent link="world"/><child link="cart"/><axis xyz="1 0 0"/>
    <limit lower="-5" upper="5" effort="6" velocity="1"/></joint>
  <link name="cart">{INERTIAL}<visual><geometry><mesh filename="absent.obj"/></geometry></visual></link>
  <joint name="pivot" type="revolute"><parent link="cart"/><child link="pole"/><axis xyz="0 1 0"/>
    <limit lower="-0.01" upper="0.01" effort="0" velocity="1"/></joint>
  <link name="pole">{INERTIAL}</link>
</robot>"""


def test_import_adds_motors_and_removes_violated_limits(tmp_path, import_log, table):
    (tmp_path / "cart.urdf").write_text(URDF)
    robot = gnrl_envs.load_robot(tmp_path / "cart.urdf")
    table[:, 5] *= 40
    with pytest.raises(ValueError, match="name the driven joint"):
        import_log(table, robot=robot)
    result = import_log(table, robot=robot, driven=["rail"])
    robot = result.episodes.robot
    assert robot.gear.tolist() == [[1, 0]]
    assert robot.limits.tolist() == [[-5, 5], [-np.inf, np.inf]]
    assert np.allclose(result.episodes.actions[:, 0] * robot.control_range[0, 1].item(), table[:-1, 5])
    assert [note.split()[0] for note in result.notes] == ["Added", "Removed"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("truncated.urdf", URDF[:200], "Cannot read"),
        ("truncated.xml", "<mujoco><worldbody>", "Cannot read"),
        (
            "damper.xml",
            """<mujoco><worldbody><body><joint name="j"/><geom size="1"/></body></worldbody>
            <actuator><damper name="brake" joint="j" ctrlrange="0 1"/></actuator></mujoco>""",
            "actuator 'brake'",
        ),
    ],
    ids=["urdf", "mjcf", "damper"],
)
def test_invalid_robot_file_raises(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        gnrl_envs.load_robot(tmp_path / name)


def test_default_robot_is_scored_on_joint_angles(import_log, table):
    episodes = import_log(table, robot=None).episodes
    errors = gnrl.rollout_errors(gnrl.models.RigidModel(episodes.step_seconds, 1), episodes, 5)
    windows, indices, starts = gnrl.training.evaluation.select_evaluation_windows(episodes, 5)
    qpos = windows.get_at(indices, starts).states.qpos
    constant_error = np.degrees((qpos[:, 1:] - qpos[:, :1]).abs().mean().item())
    assert errors.relative[-1] == pytest.approx(errors.degrees[-1] / constant_error, rel=1e-3)
    assert not errors.millimetres.any()


def test_default_robot_gears_match_logged_acceleration(import_log, table):
    robot = import_log(table, robot=None).episodes.robot
    bodies = gnrl.robot.RigidBodies(robot, robot.mass.new_zeros(1, 2))
    cart_acceleration = np.linalg.solve(bodies.compute_mass_matrix()[0], robot.gear[0])[0]
    assert cart_acceleration == pytest.approx(10, rel=0.15), "10 N on a cart of about 1 kg"


@pytest.mark.usefixtures("use_kernels")
def test_log_without_controls_trains(import_log, table):
    episodes = import_log(table, robot=None, controls=()).episodes
    model = gnrl.train(episodes, updates=2, validations=1)
    assert np.isfinite(gnrl.rollout_errors(model, episodes, 5).degrees).all()


@pytest.mark.usefixtures("use_kernels")
def test_cli_imports_trains_and_evaluates(tmp_path, monkeypatch, capsys, table, format_csv):
    def run_command(line):
        status = main([*line.split(), "--json"])
        stdout, stderr = capsys.readouterr()
        return stderr if status else json.loads(stdout)

    monkeypatch.chdir(tmp_path)
    for name, rows in {"a.csv": table, "b.csv": table[5:60] * [1, 1, 1, 1, 1, 0.5]}.items():
        Path(name).write_text(format_csv(rows).replace("x,angle", "<script>,=1+1"))
    names = "--time time --positions <script> =1+1 --controls force"
    result = run_command(f"import a.csv --out a.npz --step 0.02 {names}")
    assert (result["joints"], result["steps"]) == (["<script>", "=1+1"], 150)
    assert "--overwrite" in run_command(f"import a.csv --out a.npz {names}")
    assert "one of the logs" in run_command(f"import a.csv --out a.csv --overwrite {names}")
    run_command("train a.npz --updates 2 --out model")

    run_command(f"import b.csv --out b.npz --step 0.02 {names}")
    assert "another robot" in run_command("eval model b.npz"), "its actions are on another scale"
    assert run_command(f"import b.csv --out b.npz --robot a.npz --overwrite {names}")["step_seconds"] == 0.02
    assert run_command("eval model b.npz")["episodes_scored"] == 2


def test_fit_logs_example_beats_constant_baseline(tmp_path):
    example = runpy.run_path(Path(__file__).parents[4] / "examples" / "fit_logs.py")
    errors = example["main"](tmp_path, updates=400)
    test_data = example["load_logs"]([tmp_path / "run3.csv"], None)
    constant_error = np.degrees(np.abs(test_data.qpos[51:71] - test_data.qpos[50]).mean())
    assert errors["20"] < 0.5 * constant_error
