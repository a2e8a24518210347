"""`whorl harness check`: a lesson is a hypothesis, and this tests it."""
