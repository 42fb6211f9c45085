"""What you subclass: `Algorithm` and its three kinds; settings, checkpoints and export."""
