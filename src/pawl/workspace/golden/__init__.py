"""evals/: golden sets, which are tasks with what an agent has to make of them."""
