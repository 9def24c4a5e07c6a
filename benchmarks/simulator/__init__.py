"""The simulator: the real workflows, activities and store, with a clock, a network and people that follow a seed."""
