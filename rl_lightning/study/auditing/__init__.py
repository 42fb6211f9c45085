"""`audit`: what a reward asks for."""
