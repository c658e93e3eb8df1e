"""Content hashes of everything that determines an env's episodes, except its seed."""

from gnrl.hashing import Hashes, hash_fixed_frames, hash_numbers, hash_reward, hash_robot, hash_text
from gnrl_envs.backends.robot_file import RobotFileEnv
from gnrl_envs.base import RobotEnv
from gnrl_envs.tasks.user_reward import hash_params
from gnrl_envs.variation import VariedEnv

MODEL_CONSTANTS = (
    *("geom_friction", "geom_condim", "geom_solref", "geom_solimp", "geom_fluid", "mesh_vert"),
    *("pair_friction", "pair_solref", "pair_solimp", "jnt_solref", "jnt_solimp", "eq_solref", "eq_solimp"),
    *("dof_frictionloss", "tendon_frictionloss", "key_qpos", "key_qvel", "key_ctrl"),
)
"""Arrays of `MjModel` that a robot file sets, and that affect episodes without being part of `Robot`."""
SOLVER_OPTIONS = (
    "timestep",
    "integrator",
    "cone",
    "impratio",
    "density",
    "viscosity",
    "wind",
    "disableflags",
)
"""Fields of `MjOption` that affect episodes without being part of `Robot`."""


def hash_env(env: RobotEnv) -> Hashes:
    """Hash the robot, the reward and the simulator settings of an env.

    Args:
        env: An unwrapped env. Values that its resets randomize are omitted, so its seed has no effect.

    Returns:
        Digests by `robot.<field>`, `reward.<part>`, `env.<setting>` and, for a robot file,
        `simulator.<field>`.
    """
    source = env.source if isinstance(env, VariedEnv) else env
    hashes = hash_robot(env.robot, source.varies) | hash_reward(env.task.reward)
    hashes["env.name"] = hash_text(env.task.name)
    hashes["env.timing"] = hash_numbers([env.step_seconds, env.episode_steps])
    if isinstance(env, VariedEnv):
        hashes["env.variation"] = hash_text(repr(env.variation))
    if isinstance(source, RobotFileEnv):
        # Resets of a robot file's env change neither the description nor the reward's parameters.
        hashes |= hash_robot(env.robot)
        hashes["simulator.fixed frames"] = hash_fixed_frames(env.robot)
        hashes["reward.params"] = hash_params(env.settable_params)
        for owner, names in ((source.model, MODEL_CONSTANTS), (source.model.opt, SOLVER_OPTIONS)):
            hashes |= {f"simulator.{name}": hash_numbers(getattr(owner, name)) for name in names}
    return hashes
