"""What is predicted. Only this package knows one task from another."""
