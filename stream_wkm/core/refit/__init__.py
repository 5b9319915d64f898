"""When a running model searches for centres again, and how its ids carry over."""
