"""Labels, splits, controls and scikit-learn estimators. Arrays in, arrays out."""
