"""Environments behind one batched interface: Gymnasium's own, and tensor versions of a few."""
