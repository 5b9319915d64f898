"""The space that points live in: metrics, scales, and what counts as far."""
