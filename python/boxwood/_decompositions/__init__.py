"""The operators in plain ATen. They are slow, but can be differentiated any number of times."""
