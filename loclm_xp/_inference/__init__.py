"""From training rows and settings to a fit's state, and from that to its statistics."""
