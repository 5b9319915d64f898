"""Several processes that label from one model, and teach it through their reports."""
