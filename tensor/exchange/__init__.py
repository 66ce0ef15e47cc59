"""The road that a conversion takes between reading an array and building one: the plan, and carrying it out."""
