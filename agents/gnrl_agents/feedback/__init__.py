"""Feedback between plans: a time-varying LQR around the states that a plan predicts."""

from gnrl_agents.feedback.design import make_feedback_plans
from gnrl_agents.feedback.plan import FeedbackPlan

__all__ = ["FeedbackPlan", "make_feedback_plans"]
