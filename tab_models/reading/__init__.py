"""What a column's cells mean. Imports and fitted estimators read columns by the same rules."""
