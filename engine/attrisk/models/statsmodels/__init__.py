"""statsmodels results, by column name or by formula."""
