"""The time that memory, inference and a context add to a decision of the gradient planner."""

import copy
from collections.abc import Iterator
from functools import partial

import gnrl
import gnrl_envs
from gnrl.models import ForceConfig
from gnrl.models.force.identification.prior import IdentificationMode
from gnrl_agents import MPC
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.timing import time_interleaved
from gnrl_experiments.harness.trials import get_default_repeat, limit_if_quick
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "median_ms"
"""The headline metric."""
CASES = {
    "cartpole-eager": ("cartpole-swingup", False),
    "swimmer-eager": ("swimmer-swimmer6", False),
    "cheetah-compiled": ("cheetah-run", True),
}
"""The task of each case, and whether its model is compiled."""
METHODS = ("all-off", "gnrl", "with-context")
"""A model without memory or inference, the default model, and the default model with a context applied."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each case and method."""
    for case in limit_if_quick(CASES, options.quick):
        yield from make_shared_runs(case, METHODS, 0, partial(time_decisions, *CASES[case], options.quick))


def time_decisions(task: str, compile: bool, quick: bool) -> Scores:
    """Return each method's decision time. It does not depend on the weights, so training is minimal."""
    env = gnrl_envs.make(task, 0, get_default_repeat(task))
    train = partial(gnrl.train, gnrl_envs.collect(env, 2000), updates=1 if quick else 5, validations=1)
    minimal_model = train(ForceConfig(memory=0, relations=0, identify=False))
    default_model = train(ForceConfig())
    context_model = copy.deepcopy(default_model)
    assert context_model.identifier is not None
    prior = context_model.identifier.get_prior(env.robot)
    prior.set_mode(IdentificationMode.CORRECTED, prior.get_mean_estimate())

    planner = "quick" if quick else "gradient"
    functions = {}
    for method, model in zip(METHODS, (minimal_model, default_model, context_model), strict=True):
        agent = MPC(
            model,
            env.robot,
            env.task,
            planner,
            lookahead=env.step_seconds if quick else None,
            compile=compile,
        )
        next_observation, _ = env.reset(seed=1)
        # These decisions fill the model's memory.
        for _ in range(default_model.memory_steps + 1):
            observation = next_observation
            next_observation, *_ = env.step(agent.predict(observation)[0])
        functions[method] = partial(agent.predict, observation)
    round_count = 15 if compile else 4
    return time_interleaved(functions, 1 if quick else round_count)
