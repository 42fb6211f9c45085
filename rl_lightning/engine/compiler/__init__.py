"""Tracing, guarding and replaying. All of torch's private API is used here."""
