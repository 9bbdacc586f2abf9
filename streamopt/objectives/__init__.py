"""How users' functions are called: problems, constraints, and wrappers such as `parallel`."""
