"""What auditors look at: a sample of runs, and a periodic report."""
