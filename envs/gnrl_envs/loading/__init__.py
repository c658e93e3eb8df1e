"""Loading of MJCF and URDF files. Functions with a `notes` list append a sentence for each change."""
