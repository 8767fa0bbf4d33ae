"""What the back ends share when each client trains by itself."""
