"""What the layers above stand on: compilation, threads, draws, linear algebra and checks."""
