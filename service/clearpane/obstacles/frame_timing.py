"""How the tracker, the navigation scans and the glass map interpret the time between frames."""

MAX_FRAME_INTERVAL_S = 0.5
"""The most observation time that one frame counts for, however long the gap before it."""
MIN_CLOCK_JUMP_S = 1.0
"""A stamp that is earlier by more than this comes from a restarted bag or simulation, not from a late frame."""
