"""The functional record of what the model computes, and the program that is made from it."""
