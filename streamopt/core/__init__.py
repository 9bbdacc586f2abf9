"""Snapshots, streams, randomness, spaces, objectives and compilation."""
