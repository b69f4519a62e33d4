"""The experiments of the DARE paper. `benchmarks/dare_paper.py` runs them."""
