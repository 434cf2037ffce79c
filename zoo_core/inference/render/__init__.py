"""Showing a policy in a video or a window."""
