"""What a fit does with its outcome: estimates, views, more draws and more data."""
