"""`compare`: which reward learns faster."""
