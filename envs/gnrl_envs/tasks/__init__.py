"""The suite's rewards in torch: one file for each domain."""

from gnrl_envs.tasks import acrobot, cartpole, cheetah, hopper, pendulum, reacher, swimmer, walker
from gnrl_envs.tasks.recipe import Recipe

RECIPES: dict[str, Recipe] = {
    "acrobot-swingup": acrobot.SWINGUP,
    "acrobot-swingup_sparse": acrobot.SWINGUP_SPARSE,
    "cartpole-balance": cartpole.DENSE,
    "cartpole-balance_sparse": cartpole.SPARSE,
    "cartpole-swingup": cartpole.DENSE,
    "cartpole-swingup_sparse": cartpole.SPARSE,
    "cartpole-two_poles": cartpole.DENSE,
    "cartpole-three_poles": cartpole.DENSE,
    "cheetah-run": cheetah.RUN,
    "hopper-hop": hopper.HOP,
    "hopper-stand": hopper.STAND,
    "pendulum-swingup": pendulum.SWINGUP,
    "reacher-easy": reacher.REACH,
    "reacher-hard": reacher.REACH,
    "swimmer-swimmer6": swimmer.SWIM,
    "swimmer-swimmer15": swimmer.SWIM,
    "walker-run": walker.RUN,
    "walker-stand": walker.STAND,
    "walker-walk": walker.WALK,
}
