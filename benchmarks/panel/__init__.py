"""How good dpmk's untuned answers are, on several kinds of sets and beside tuned rivals."""
