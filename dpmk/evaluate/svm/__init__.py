"""Support vector machines: validation, training and prediction."""
