"""Where candidates live: boxes of reals, integers and choices, bits and permutations."""
