"""Model predictive control: the controller, its argument validation, its planner state and probing."""
