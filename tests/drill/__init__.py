"""Faults and harmless changes, injected into a live lake, and how each of them ended."""
