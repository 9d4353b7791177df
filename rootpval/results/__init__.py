"""What the questions return: one class per kind, with its text, its JSON object and its file."""
