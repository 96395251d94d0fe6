"""From sets to signatures: the bins that each set holds, and its count in each."""
