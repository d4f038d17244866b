"""What agents look things up in. SQL holds the truth, and every index can be built again from it."""
