from types import SimpleNamespace

import mujoco
import numpy as np
import pytest

import gnrl
import gnrl_envs

FLYING_ROBOT = """<mujoco><option timestep="0.01" integrator="RK4"><flag contact="disable"/></option>
  <worldbody><body name="trunk"><!--base--><geom type="box" size="0.2 0.1 0.15"/>
    <body><joint name="hip" axis="0 1 0" damping="0.3"/><geom size="0.05" pos="0 0 -0.3"/>
      <body><joint name="knee" axis="1 0 0" damping="0.3"/><geom size="0.05" pos="0 0 -0.5"/></body>
    </body></body></worldbody>
  <actuator><motor joint="hip" ctrlrange="-1 1"/><motor joint="knee" ctrlrange="-1 1"/></actuator></mujoco>"""


@pytest.fixture(scope="session")
def episode():
    """One episode of a robot with a slide and a hinge."""
    episodes = gnrl_envs.collect(gnrl_envs.make("cartpole-swingup", seed=0), steps=600, episode_length=300)
    return episodes.select(np.arange(len(episodes)) == 0)


@pytest.fixture
def table(episode):
    """The episode as [row, column], in the column order of `format_csv`."""
    time = episode.dt * np.arange(301)
    return np.column_stack([time, episode.qpos, episode.qvel, [*episode.actions[:, 0], 0.0]])


@pytest.fixture
def format_csv():
    """A function that formats an array as CSV text, with an empty cell for each NaN."""

    def format_table(table, header="time,x,angle,speed,spin,force"):
        rows = "".join(",".join(map(repr, row)) + "\n" for row in table.tolist())
        return f"{header}\n{rows.replace('nan', '')}"

    return format_table


@pytest.fixture
def import_options(episode):
    return {
        "time": "time",
        "positions": ["x", "angle"],
        "velocities": ["speed", "spin"],
        "controls": ["force"],
        "robot": episode.robot,
        "episode_length": 150,
    }


@pytest.fixture
def import_log(tmp_path, format_csv, import_options):
    """A function that imports an array, or the text or bytes of a file."""

    def import_content(content, **overrides):
        if isinstance(content, np.ndarray):
            content = format_csv(content)
        path = tmp_path / "log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return gnrl.import_logs(path, **(import_options | overrides))

    return import_content


@pytest.fixture
def assert_episodes_close():
    def assert_close(actual, expected, atol=1e-8):
        assert actual.dt == expected.dt
        for name in ("qpos", "qvel", "actions"):
            np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=atol)

    return assert_close


@pytest.fixture(scope="session")
def flight(tmp_path_factory):
    """A robot with a floating base and two hinges, and 80 steps of its flight in MuJoCo."""
    path = tmp_path_factory.mktemp("flight") / "robot.xml"
    path.write_text(FLYING_ROBOT)
    model = mujoco.MjModel.from_xml_string(FLYING_ROBOT.replace("<!--base-->", "<freejoint/>"))
    data = mujoco.MjData(model)
    data.qpos[3:7] = [0.5, 0.1, -0.7, 0.5]
    data.qvel[:6] = [1, -2, 4, 2, 1, -5]
    time = model.opt.timestep * np.arange(81)
    controls = 0.2 * np.cos(time[:, None] * [7, 11])
    states = []
    for control in controls:
        states.append(np.concatenate([data.qpos, data.qvel]))
        data.ctrl = control
        mujoco.mj_step(model, data)
    qpos, qvel = np.split(np.array(states), [model.nq], 1)
    robot = gnrl_envs.load_robot(path, floating_base=True)
    return SimpleNamespace(robot=robot, time=time, qpos=qpos, qvel=qvel, controls=controls)


@pytest.fixture
def assert_matches_flight(flight):
    """A function that compares two episodes of 40 steps with `flight`."""

    def assert_matches(episodes, atol=1e-5, velocity_atol=1e-5):
        rows = [*range(41), *range(40, 81)]
        assert episodes.dt == pytest.approx(flight.time[1])
        np.testing.assert_allclose(episodes.qpos, flight.qpos[rows], atol=atol)
        np.testing.assert_allclose(episodes.qvel, flight.qvel[rows], atol=velocity_atol)
        np.testing.assert_allclose(episodes.actions, flight.controls[:-1], atol=atol)

    return assert_matches
