"""scikit-learn estimators, and the solvers under them."""
