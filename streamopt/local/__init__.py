"""Local searches, which finish what a global one has found.

`sqp` is built from `finite_differences`, `quadratic_model` and `line_search`.
`coordinate_search` stands alone.
"""
