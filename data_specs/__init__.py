"""What data is: the table schemas, and one reader per dataset."""
