"""Coverage of the 90% intervals of identified parameters, on noisy MuJoCo logs with known constants."""

from collections.abc import Iterator
from functools import partial

import mujoco
import numpy as np

import gnrl
from gnrl_envs.collection.random_actions import sample_spline_actions
from gnrl_envs.description import robot_from_mujoco
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import get_seeds, limit_if_quick
from gnrl_experiments.results import Run

METRIC = "coverage"
"""The headline metric."""
ARM = """
<mujoco>
  <option timestep="0.0005" integrator="implicitfast"/>
  <default>
    <geom type="capsule" size="0.03" fromto="0 0 0 0 0 -0.3" contype="0"/>
    <joint axis="0 1 0" armature="0.02" damping="0.1"
           solreffriction="0.002 1" solimpfriction="0.999 0.999 0.001"/>
  </default>
  <worldbody>
    <body name="upper"><joint name="shoulder"/><geom/>
      <body name="lower" pos="0 0 -0.3"><joint name="elbow"/><geom/></body>
    </body>
  </worldbody>
  <actuator>{}</actuator>
</mujoco>
"""
"""The robot file, without its actuators."""
ACTUATORS = {
    "motors": '<motor joint="shoulder" ctrlrange="-3 3"/><motor joint="elbow" ctrlrange="-1 1"/>',
    "servos": '<position joint="shoulder" kp="10" ctrlrange="-1 1"/>'
    '<position joint="elbow" kp="5" ctrlrange="-1 1"/>',
}
"""The actuators of each case."""
STEP_SECONDS = 0.01
"""The sampling period of the logs."""
EPISODE_STEPS = 150
"""The length of each episode."""
EPISODE_COUNT = 14
"""The number of episodes in a log."""
POSITION_NOISE = 0.002
"""The standard deviation of the position sensor, in rad."""
VELOCITY_NOISE = 0.05
"""The standard deviation of the velocity sensor, in rad/s."""
ROBOTS_PER_RUN = 2
"""The number of robots that one run identifies."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed and kind of actuator."""
    for seed in get_seeds(options):
        for case in limit_if_quick(ACTUATORS, options.quick):
            yield Run(case, "gnrl", seed, partial(measure_coverage, case, seed, options.quick))


def simulate_log(
    case: str, rng: np.random.Generator, episode_count: int
) -> tuple[gnrl.Episodes, dict[str, np.ndarray]]:
    """Return noisy episodes of a robot with random constants, and those constants by kind of parameter."""
    model = mujoco.MjModel.from_xml_string(ARM.format(ACTUATORS[case]))
    robot = robot_from_mujoco(model, "arm")
    model.body_mass[1:] *= rng.uniform(0.8, 1.25, 2)
    model.dof_armature[:] *= 2 ** rng.uniform(-1, 1, 2)
    model.dof_damping[:] *= 2 ** rng.uniform(-1, 1, 2)
    model.dof_frictionloss[:] = rng.uniform(0.03, 0.15, 2)
    delay_ticks = int(rng.integers(4, 50))
    data = mujoco.MjData(model)
    mujoco.mj_setConst(model, data)
    ticks_per_step = round(STEP_SECONDS / model.opt.timestep)
    whole_steps, remainder = divmod(delay_ticks, ticks_per_step)
    actions = [sample_spline_actions(rng, EPISODE_STEPS, model.nu) for _ in range(episode_count)]
    states = []
    for episode_actions in actions:
        mujoco.mj_resetData(model, data)
        states.append([data.qpos.copy(), data.qvel.copy()])
        for step in range(EPISODE_STEPS):
            for age, tick_count in ((whole_steps + 1, remainder), (whole_steps, ticks_per_step - remainder)):
                data.ctrl = episode_actions[max(step - age, 0)] * model.actuator_ctrlrange[:, 1]
                if tick_count:
                    mujoco.mj_step(model, data, tick_count)
            states.append([data.qpos.copy(), data.qvel.copy()])
    qpos, qvel = rng.normal(states, [[POSITION_NOISE], [VELOCITY_NOISE]]).swapaxes(0, 1)
    lengths = np.full(episode_count, EPISODE_STEPS)
    episodes = gnrl.Episodes(
        robot, "arm", STEP_SECONDS, 1, qpos, qvel, np.concatenate(actions), lengths, logged=True
    )
    return episodes, {
        "mass": model.body_mass[1:],
        "armature": model.dof_armature,
        "damping": model.dof_damping,
        "friction": model.dof_frictionloss,
        "delay": np.full(model.nu, delay_ticks * model.opt.timestep),
    }


def measure_coverage(case: str, seed: int, quick: bool) -> dict[str, float]:
    """Return the fraction of the randomized constants that are within their intervals, overall and by kind.

    `relative_width` is the median width of those intervals, divided by the true value.
    """
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(1 if quick else ROBOTS_PER_RUN):
        episodes, truth = simulate_log(case, rng, 2 if quick else EPISODE_COUNT)
        model = gnrl.train(
            episodes, identification=gnrl.IdentificationConfig(network=False), seed=seed, compile=True
        )
        assert model.identifications[0] is not None
        for parameter in model.identifications[0].parameters:
            if parameter.kind in truth:
                value = truth[parameter.kind][parameter.index]
                width = (parameter.upper - parameter.lower) / value
                rows.append((parameter.kind, parameter.lower <= value <= parameter.upper, width))
    kinds, is_covered, widths = map(np.array, zip(*rows, strict=True))
    by_kind = {f"coverage_{kind}": is_covered[kinds == kind].mean() for kind in truth}
    return {"coverage": is_covered.mean(), "relative_width": float(np.median(widths)), **by_kind}
