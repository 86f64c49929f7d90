"""scikit-learn, and other libraries' estimators with its interface."""
