"""What a model is written in: its statements, the story that they tell, and checks on what they are given."""
