"""What is predicted. `target` is the value, and each other module makes some."""
