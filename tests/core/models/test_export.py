"""ONNX export of one model step."""

import numpy as np
import onnxruntime
import pytest
import torch

import gnrl
from gnrl.data import Windows
from gnrl.exporting import export_onnx
from gnrl.models import ForceConfig
from gnrl.models.force.identification.prior import ContextEstimate, IdentificationMode
from gnrl_experiments.cli.main import main


@pytest.mark.parametrize(
    ("task", "config"),
    [("hopper-hop", ForceConfig(substeps=1, iterations=2, memory=1)), ("fish-swim", "mlp")],
)
def test_onnxruntime_rollout_matches_torch(task, config, episodes, tmp_path):
    data = episodes(task, 600)
    path = tmp_path / "step.onnx"
    model = gnrl.train(data, config, updates=5, validations=1)
    context = gnrl.Context()
    if task == "hopper-hop":
        # Five updates are too few for training to find that a robot varies.
        prior = model.identifier.get_prior(data.robot)
        prior.found.fill_(IdentificationMode.VARIES)
        estimate = ContextEstimate(
            0.3 * torch.randn(4, *prior.factors.shape), torch.rand(4, *prior.strengths.shape)
        )
        context = prior.make_context(estimate)
    context_inputs = {name: values.numpy(force=True) for name, values in context.tensors().items()}
    shapes = export_onnx(model, path, batch=4)
    session = onnxruntime.InferenceSession(path)
    trajectory = Windows(data, 3).spread(4)
    state = {"qpos": trajectory.states.qpos[:, 0].numpy(), "qvel": trajectory.states.qvel[:, 0].numpy()}
    if model.window:
        state["memory"] = np.zeros(shapes["memory"], np.float32)
    start = gnrl.State(**{name: torch.from_numpy(values) for name, values in state.items()})
    for action in trajectory.actions.unbind(1):
        outputs = session.run(
            [f"next_{name}" for name in state], state | context_inputs | {"action": action.numpy()}
        )
        state = dict(zip(state, outputs, strict=True))
    with torch.no_grad():
        expected = model.rollout(data.robot, start, trajectory.actions, context)[:, -1]
        without_context = model.rollout(data.robot, start, trajectory.actions)[:, -1]
    assert bool((without_context.qvel - expected.qvel).abs().max() > 0.1) == bool(context_inputs)
    for name, values in state.items():
        np.testing.assert_allclose(values, getattr(expected, name), atol=5e-3, rtol=1e-3)
    assert b"site-packages" not in path.read_bytes()


def test_export_command_rejects_existing_file_and_unknown_robot(trained, tmp_path, capsys):
    trained("pendulum-swingup", "mlp", updates=2).save(tmp_path)
    arguments = ["export", str(tmp_path), "--onnx", str(tmp_path / "step.onnx")]
    assert [main(arguments), main(arguments), main([*arguments, "--overwrite", "--robot", "cat"])] == [
        0,
        2,
        2,
    ]
    assert "The model knows pendulum" in capsys.readouterr().err
