"""From points to their best clusters: a rough screen of many at once, then an exact recheck."""
