"""The model. Read `snapshot`, `algorithm`, `stream`, `search` and `population`, in that order."""
