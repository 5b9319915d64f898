"""The one owner of loads: scaling factors, prices, the backlog, windows and the cap."""
