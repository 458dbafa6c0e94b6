"""The Python half of `compile`: decides whether a call may be replayed. _core/replay does the replaying."""
