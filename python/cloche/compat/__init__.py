"""Layers that let programs written for other sandboxes run on Cloche."""
