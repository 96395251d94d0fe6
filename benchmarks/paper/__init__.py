"""The kernels' quality: the paper's experiments, the defaults, and the rivals."""
