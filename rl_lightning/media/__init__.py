"""Clips, GIFs and plots, as plain functions. Import a submodule: matplotlib is slow to load."""
