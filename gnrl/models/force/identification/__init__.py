"""System identification: inference of physical parameters and hidden relations from motion."""
