"""What is solved on a neighbourhood. `method` is the whole of it, written plainly."""
