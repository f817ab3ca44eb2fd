"""All that needs scikit-learn: fitting an estimator, converting it to a predictor, and archiving it."""
