"""The science, tensors in and out: encoders, objectives and tasks."""
