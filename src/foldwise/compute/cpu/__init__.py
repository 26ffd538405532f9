"""The CPU back end: one Numba kernel per instruction, and one loop that replays them."""
