"""What a user asks for, and the plan that it resolves to."""
