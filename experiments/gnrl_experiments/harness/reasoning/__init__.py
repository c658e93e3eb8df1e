"""Training and evaluation of the Relation Network and its baselines, one module per dataset.

Each has a function `train_and_evaluate(method, budget)` that returns the metrics of one run.
"""
