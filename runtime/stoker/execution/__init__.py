"""One delivery: decode it, claim the job, run it and record the outcome."""
