"""What you subclass: `Algorithm` and its three kinds. Also settings, checkpoints and export."""
