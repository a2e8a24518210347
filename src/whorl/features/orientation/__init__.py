"""What the model is told of its project and its task: instructions, an overview and a checklist."""
