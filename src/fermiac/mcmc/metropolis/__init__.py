"""Random walks and independent proposals."""
