from pathlib import Path

import mujoco
import numpy as np
import pytest

LEVER = """<mujoco model="lever">
  <option timestep="0.001"/>
  <!-- From the drawing. -->
  <worldbody><body name="rod">
    <joint name="pivot" axis="0 1 0" damping="{damping}"/>
    <geom type="capsule" size="0.02" fromto="0 0 0 0 0 -0.3"/>
  </body></worldbody>
  <actuator><position name="servo" joint="pivot" kp="2" ctrlrange="-1 1"/></actuator>
</mujoco>"""
COLUMNS = "--time time --positions q --velocities v --controls u"


def write_log(path, damping):
    """Record 2 s of the lever with the true `damping`, following a chirp."""
    model = mujoco.MjModel.from_xml_string(LEVER.format(damping=damping))
    data = mujoco.MjData(model)
    rows = []
    for time in 0.01 * np.arange(201):
        data.ctrl = 0.8 * np.sin(3 * time + time**2)
        rows.append([time, data.qpos[0], data.qvel[0], data.ctrl[0]])
        mujoco.mj_step(model, data, 10)
    np.savetxt(path, rows, delimiter=",", header="time,q,v,u", comments="")


def test_logs_give_a_report_and_a_file_that_fits_them(cli):
    source = Path("lever.xml")
    source.write_text(LEVER.format(damping=0.05))
    write_log("log.csv", damping=0.2)
    cli.run(f"import log.csv --out log.npz --robot lever.xml --episode-length 4 {COLUMNS}")
    # Only the damping is fitted, on short episodes, since each eager rollout is slow.
    training = cli.get_result("train log.npz --out run --no-network --freeze [!d]* delay")
    page = Path(training["report"]).read_text()
    assert "damping (N m s/rad)" in page
    assert "error of the file as given" in page

    result = cli.get_result("export run --mjcf out/identified.xml")
    assert result["error_removed"] > 0.8
    assert "<!-- From the drawing. -->" in Path("out/identified.xml").read_text()
    assert mujoco.MjModel.from_xml_path("out/identified.xml").dof_damping[0] == pytest.approx(0.2, rel=0.15)

    assert "never replaced" in cli.get_error("export run --mjcf lever.xml --overwrite")
    source.rename("moved.xml")
    assert "--source" in cli.get_error("export run --mjcf again.xml")
    assert cli.get_result("export run --mjcf again.xml --source moved.xml")["errors"] == result["errors"]


def test_offline_learning_takes_the_source_file_as_the_import_changed_it(cli):
    text = LEVER.format(damping=0.2).replace("<actuator>", "<!--").replace("</actuator>", "-->")
    base = '<worldbody><body name="base"><freejoint/><geom size="0.01" pos="0 1 0"/>'
    Path("lever.xml").write_text(text.replace("<worldbody>", base).replace("</body>", "</body></body>"))
    Path("reward.py").write_text("def reward(frames, action, params, time):\n    return action[..., 0]\n")
    write_log("log.csv", damping=0.2)
    cli.run(
        f"import log.csv --out log.npz --robot lever.xml --episode-length 4 --fixed-base --kp 2 {COLUMNS}"
    )
    cli.run("train log.npz --out model --no-network --freeze *")
    env = "lever.xml --reward reward.py --episode-seconds 0.02 --episodes 1"
    summary = cli.get_result(f"learn {env} --model model --offline --policy-updates 1 --out run")
    assert cli.get_result(f"plan run {env} --planner policy")["returns"] == summary["simulator_returns"]
