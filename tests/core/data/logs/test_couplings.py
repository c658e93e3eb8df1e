import mujoco
import numpy as np
import pytest

import gnrl
import gnrl_envs
from gnrl_envs.collection.random_actions import sample_spline_actions

ARM = """
<mujoco>
  <default>
    <joint damping="0.1"/><geom type="capsule" size="0.03" fromto="0 0 0 0.3 0 0" contype="0"/>
  </default>
  <worldbody>
    <body name="upper"><joint/><geom/><site name="a" pos="0.15 0 0"/>
      <body name="fore" pos="0.3 0 0"><joint/><geom/>
        <body name="hand" pos="0.3 0 0"><joint/><geom/><site name="b" pos="0.15 0 0"/></body>
      </body>
    </body>
  </worldbody>
  {}
</mujoco>
"""
SPRING_TENDON = (
    '<tendon><spatial stiffness="25" springlength="0.53"><site site="a"/><site site="b"/></spatial></tendon>'
)


@pytest.mark.usefixtures("use_kernels")
def test_find_relations_recovers_unmodeled_spring_from_log(tmp_path):
    model = mujoco.MjModel.from_xml_string(ARM.format(SPRING_TENDON))
    rows = []
    state = mujoco.MjData(model)
    for torques in sample_spline_actions(np.random.default_rng(0), 1500, 3):
        state.qfrc_applied[:] = torques
        rows.append([*state.qpos, *state.qvel, *torques])
        mujoco.mj_step(model, state, 10)
    np.savez(tmp_path / "log.npz", log=rows)
    (tmp_path / "arm.xml").write_text(ARM.format(""))
    data = gnrl.import_logs(
        tmp_path / "log.npz",
        positions=["log[0:3]"],
        velocities=["log[3:6]"],
        controls=["log[6:9]"],
        step=0.02,
        robot=gnrl_envs.load_robot(tmp_path / "arm.xml"),
    ).episodes
    gnrl.train(data, identification=None, updates=150, validations=10).save(tmp_path)
    relation = gnrl.find_relations(gnrl.load(tmp_path), data).table()[0]
    assert [relation[name] for name in ("first", "second", "type", "share")] == ["upper", "hand", "spring", 1]
    assert relation["coefficient"] == pytest.approx(25, rel=0.1)
    assert relation["rest_length"] == pytest.approx(0.53, abs=0.01)
