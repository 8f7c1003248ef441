"""What a model is written in: its statements, the trace that they tell, and checks on what they are given."""
