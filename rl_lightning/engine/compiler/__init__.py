"""Tracing, guarding and replaying. It relies on torch's private API."""
