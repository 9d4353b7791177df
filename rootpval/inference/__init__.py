"""From a question to its findings: the fit to the data, the toys, and what they show."""
