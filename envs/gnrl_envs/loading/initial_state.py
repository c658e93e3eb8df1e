"""Initial states near a home pose, with kinematic loops closed and no interpenetration."""

import mujoco
import numpy as np

from gnrl_envs.description.source import BALL, FREE, HINGE, SLIDE
from gnrl_envs.loading.model_queries import compute_actuator_moments, get_position_servo_mask

# The distance from its limit to which an out-of-range joint is moved, as a fraction of its range.
LIMIT_MARGIN = 0.1
# The maximum noise on a limited joint, as a fraction of its range.
NOISE_FRACTION = 0.1
# The maximum noise by joint type, in radians or meters.
MAX_NOISE = {HINGE: 0.3, SLIDE: 0.1, BALL: 0.1, FREE: 0.03}
# The constraint violation that is allowed beyond the home pose's, in radians or meters.
TOLERANCE = 1e-4
# The number of noisy poses that are tried before the home pose is used.
MAX_ATTEMPTS = 30
# The factor on the noise after each rejected pose.
NOISE_DECAY = 0.8
# The iteration limit of the projection onto the constraints.
MAX_PROJECTION_STEPS = 10
# The value of `efc_type` for equality constraints.
EQUALITY = int(mujoco.mjtConstraint.mjCNSTR_EQUALITY)


class InitialStateSampler:
    """Samples initial states around the home pose: keyframe 0, or else `qpos0` within the joint ranges.

    Args:
        model: The model. Its mocap bodies are moved to their poses in keyframe 0.
        notes: Receives a sentence for each adjustment of the home pose.
    """

    def __init__(self, model: mujoco.MjModel, notes: list[str]) -> None:
        self.model = model
        data = mujoco.MjData(model)
        self._reset(data)
        if model.nkey:
            # The description reads mocap poses from the model.
            mocap = np.flatnonzero(model.body_mocapid >= 0)
            model.body_pos[mocap] = data.mocap_pos
            model.body_quat[mocap] = data.mocap_quat
        elif moved := move_into_ranges(model, data.qpos):
            notes.append(f"Starts with these joints moved into their ranges: {', '.join(moved)}.")
        mujoco.mj_fwdPosition(model, data)
        self.noise = compute_noise_widths(model, data)
        height = data.qpos[model.jnt_qposadr[model.jnt_type == FREE] + 2]
        self._project_onto_constraints(data)
        rise = (data.qpos[model.jnt_qposadr[model.jnt_type == FREE] + 2] - height).max(initial=0)
        if rise > 0.01:
            notes.append(f"Starts {rise:.2g} m higher, to clear the ground.")
        self.home_qpos = data.qpos.copy()
        self.home_violation = compute_max_violation(model, data)
        if data.ncon and (deepest := data.contact[int(data.contact.dist.argmin())]).dist < -0.01:
            first, second = (model.body(body).name for body in model.geom_bodyid[deepest.geom])
            notes.append(
                f"At the home pose, {first!r} is {-100 * deepest.dist:.0f} cm inside {second!r}. "
                "Give the file a keyframe that is clear of it."
            )

    def sample_into(self, data: mujoco.MjData, rng: np.random.Generator) -> None:
        """Write to `data` the first noisy pose that violates no constraint by more than the home pose."""
        model = self.model
        self._reset(data)
        for attempt in range(MAX_ATTEMPTS + 1):
            scale = NOISE_DECAY**attempt if attempt < MAX_ATTEMPTS else 0.0
            data.qpos = self.home_qpos
            mujoco.mj_integratePos(model, data.qpos, rng.uniform(-self.noise, self.noise), scale)
            for joint in find_limited_joints(model):
                address = model.jnt_qposadr[joint]
                data.qpos[address] = data.qpos[address].clip(*model.jnt_range[joint])
            self._project_onto_constraints(data)
            if compute_max_violation(model, data) <= self.home_violation + TOLERANCE:
                break
        pose = data.qpos.copy()
        self._reset(data)
        data.qpos = pose
        mujoco.mj_fwdPosition(model, data)
        initialize_servo_activations(model, data)

    def _reset(self, data: mujoco.MjData) -> None:
        # Without a keyframe 0, this resets to qpos0.
        mujoco.mj_resetDataKeyframe(self.model, data, 0)
        data.time = 0

    def _project_onto_constraints(self, data: mujoco.MjData) -> None:
        """Close loops by Gauss-Newton steps, and lift floating bodies out of the ground."""
        model = self.model
        # Joints with no noise get a small weight, so they move only if no other joint can.
        weights = np.maximum(self.noise, 1e-3)
        for _ in range(MAX_PROJECTION_STEPS):
            mujoco.mj_fwdPosition(model, data)
            rows = np.flatnonzero(data.efc_type == EQUALITY)
            if np.abs(data.efc_pos[rows]).max(initial=0) > TOLERANCE / 10:
                jacobian = np.zeros((len(rows), model.nv))
                for row, index in zip(jacobian, rows, strict=True):
                    mujoco.mj_mulJacTVec(model, data, row, np.eye(1, data.nefc, int(index))[0])
                change = np.linalg.lstsq(jacobian * weights, -data.efc_pos[rows], rcond=1e-4)[0] * weights
                mujoco.mj_integratePos(model, data.qpos, change, 1.0)
            elif not lift_out_of_ground(model, data):
                return
        mujoco.mj_fwdPosition(model, data)


def find_limited_joints(model: mujoco.MjModel) -> list[int]:
    """Return the indices of the hinges and slides that have limits."""
    return np.flatnonzero(np.isin(model.jnt_type, (HINGE, SLIDE)) & (model.jnt_limited != 0)).tolist()


def move_into_ranges(model: mujoco.MjModel, qpos: np.ndarray) -> list[str]:
    """Move out-of-range joints in `qpos` inside their limits, in place, and return their names."""
    moved = []
    for joint in find_limited_joints(model):
        (low, high) = model.jnt_range[joint]
        address = model.jnt_qposadr[joint]
        if not low <= qpos[address] <= high:
            qpos[address] = qpos[address].clip(
                low + LIMIT_MARGIN * (high - low), high - LIMIT_MARGIN * (high - low)
            )
            moved.append(model.joint(joint).name or f"joint{joint}")
    return moved


def compute_noise_widths(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Return the half-width [dof] of the noise: reduced for stiff springs, and 0 for free objects."""
    widths = np.array([MAX_NOISE[int(kind)] for kind in model.jnt_type])
    for joint in find_limited_joints(model):
        widths[joint] = min(widths[joint], NOISE_FRACTION * np.ptp(model.jnt_range[joint]))
    widths = widths[model.dof_jntid]
    # Stretched by x, a spring gives a speed of x times its frequency, which is kept below 1.
    frequency = np.sqrt(model.jnt_stiffness[model.dof_jntid].clip(0) * model.dof_invweight0)
    trees = model.dof_treeid
    is_driven = np.isin(trees, trees[compute_actuator_moments(model, data).any(0)])
    is_loose = (model.jnt_type[model.dof_jntid] == FREE) & ~is_driven
    return np.where(is_loose, 0, widths / np.maximum(frequency * widths, 1))


def lift_out_of_ground(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    """Raise each floating tree by its penetration into static geoms, and return whether any moved."""
    bodies = model.geom_bodyid[data.contact.geom]
    on_ground = (model.body_dofnum[model.body_weldid[bodies]] == 0).any(1) & (
        np.abs(data.contact.frame[:, 2]) > 0.9
    )
    lifted = False
    for joint in np.flatnonzero(model.jnt_type == FREE):
        touches = on_ground & (model.body_rootid[bodies] == model.jnt_bodyid[joint]).any(1)
        if (depth := -data.contact.dist[touches].min(initial=0)) > TOLERANCE / 10:
            data.qpos[model.jnt_qposadr[joint] + 2] += depth
            lifted = True
    return lifted


def compute_max_violation(model: mujoco.MjModel, data: mujoco.MjData) -> float:
    """Return the largest equality error, limit violation or penetration, in radians or meters."""
    return float(np.where(data.efc_type == EQUALITY, np.abs(data.efc_pos), -data.efc_pos).max(initial=0))


def initialize_servo_activations(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Set the activation of each stateful position servo so that its initial force is zero."""
    gain = model.actuator_gainprm[:, 0]
    bias = model.actuator_biasprm
    for actuator in np.flatnonzero(get_position_servo_mask(model) & (model.actuator_actnum == 1)):
        bias_force = bias[actuator, 0] + bias[actuator, 1] * data.actuator_length[actuator]
        data.act[model.actuator_actadr[actuator]] = -bias_force / gain[actuator]
