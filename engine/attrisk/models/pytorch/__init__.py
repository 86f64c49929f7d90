"""PyTorch: modules in memory and in files, and skorch's estimators."""
