"""Learning a metric by ITML, and applying it to matrices and to new sets."""
