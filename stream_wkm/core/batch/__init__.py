"""Clustering a fixed set of points: for the offline fit, and for refits on the sample."""
