"""The statements of a model, its trace, and the check of that trace against a run on plain numbers."""
