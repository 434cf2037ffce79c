"""Collectors whose workers keep acting while the learner trains."""
