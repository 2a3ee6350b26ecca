"""Skills, in the Agent Skills format: instructions that a thread loads when a task calls for them."""
