"""Export of identified parameters into the user's own robot file, as MJCF."""
