"""Environments with goals, on Gymnasium-Robotics' convention."""
