"""The `RobotEnv` implementations: dm_control suite, Gymnasium, JACO and robot files."""
