"""Getting a request answered: the driver, its plan, threads, and the backward pass."""
