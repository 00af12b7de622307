"""What a training step does to a model. No solver has a loop of its own."""
