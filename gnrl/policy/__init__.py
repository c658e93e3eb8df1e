"""Networks learned for a task: the actor, the critic and an optional reward model."""

from gnrl.policy.policy import POLICY_FILE, Policy, load_policy

__all__ = ["POLICY_FILE", "Policy", "load_policy"]
