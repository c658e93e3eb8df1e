"""Planning objectives: rollout return, ensemble penalty, information gain and the action transform."""
