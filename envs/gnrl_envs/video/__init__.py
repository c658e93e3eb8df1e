"""Video from MuJoCo's renderer."""

from gnrl_envs.video.recording import validate_video_path, write_video

__all__ = ["validate_video_path", "write_video"]
